import { pipeline, Readable, type Transform } from 'node:stream';
import { Blame } from '../blame.ts';
import type { Chunks } from '../byte-source.ts';

export const ZLIB_OPTIONS = { chunkSize: 2 ** 17 } as const;

/** Runs bytes through one of zlib's streams, off the event loop. */
export async function* decompress(chunks: Chunks, inflater: Transform, what: string): Chunks {
  const blame = new Blame(what);
  try {
    // An error on either side reaches us through the inflater.
    yield* pipeline(Readable.from(blame.watch(chunks), { objectMode: false }), inflater, () => {});
  } catch (error) {
    throw blame.explain(error);
  }
}
