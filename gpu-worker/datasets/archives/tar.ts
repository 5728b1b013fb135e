import { pipeline, Readable } from 'node:stream';
import { extract } from 'tar-stream';
import { Blame } from '../blame.ts';
import type { Chunks } from '../byte-source.ts';
import type { Member } from './member.ts';

export async function* tarMembers(chunks: Chunks): AsyncIterable<Member> {
  const blame = new Blame('The tar archive');
  const archive = extract();
  pipeline(Readable.from(blame.watch(chunks), { objectMode: false }), archive, () => {});
  try {
    for await (const entry of archive) {
      const { name, size = 0, type } = entry.header;
      if (type === 'file' || type === 'contiguous-file') {
        yield {
          name: name.replace(/^(\.\/)+/, ''),
          size,
          async *read(): Chunks {
            try {
              yield* entry as Chunks;
            } catch (error) {
              throw blame.explain(error);
            }
          },
        };
      } else if (type === 'link' || type === 'symlink') {
        yield {
          name,
          size: 0,
          fault: 'It is a link. Make the archive with tar --dereference --hard-dereference.',
          read: () => entry as Chunks,
        };
      }
      entry.resume();
    }
  } catch (error) {
    throw blame.explain(error);
  }
}
