import { pipeline, Readable } from 'node:stream';
import { extract } from 'tar-stream';
import { type Chunks, DecodeErrors } from '../byte-source.ts';
import type { ArchiveMember } from './unpack.ts';

export async function* tarMembers(chunks: Chunks): AsyncIterable<ArchiveMember> {
  const errors = new DecodeErrors('The tar archive');
  const archive = extract();
  pipeline(Readable.from(errors.watch(chunks), { objectMode: false }), archive, () => {});
  try {
    for await (const entry of archive) {
      const { name, size = 0, type } = entry.header;
      if (type === 'file' || type === 'contiguous-file') {
        yield { name: name.replace(/^(\.\/)+/, ''), size, read: () => errors.explained(entry as Chunks) };
      } else if (type === 'link' || type === 'symlink') {
        const fault = 'It is a link. Make the archive with tar --dereference --hard-dereference.';
        yield { name, size: 0, fault, read: () => entry as Chunks };
      }
      entry.resume();
    }
  } catch (error) {
    throw errors.explain(error);
  }
}
