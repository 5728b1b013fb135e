/** What gzip, zip and tar have in common. */

import { pipeline, Readable, type Transform } from 'node:stream';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { type Chunks, DecodeErrors, tooLarge } from '../byte-source.ts';

/** One file in an archive. */
export interface ArchiveMember {
  readonly name: string;
  readonly size: number;
  /** Why it cannot be read, though the rest of the archive can. */
  readonly fault?: string;
  /** In a tar archive, this works once, and only until the next member is asked for. */
  read(): Chunks;
}

/** Whether a member is a folder, or one of the files that operating systems and Spark leave beside people's files. */
export function isClutter(path: string): boolean {
  const parts = path.split(/[/\\]/);
  if (parts.some((part) => /^\.(?!\.?$)|^__MACOSX$/.test(part))) return true;
  return /^(|_SUCCESS|Thumbs\.db|desktop\.ini)$/i.test(parts.at(-1) as string);
}

export const ZLIB_OPTIONS = { chunkSize: 2 ** 17 } as const;

/** Runs bytes through one of zlib's streams, off the event loop. */
export async function* decompress(chunks: Chunks, inflater: Transform, what: string): Chunks {
  const errors = new DecodeErrors(what);
  const input = Readable.from(errors.watch(chunks), { objectMode: false });
  // An error on either side reaches us through the inflater.
  yield* errors.explained(pipeline(input, inflater, () => {}));
}

/**
 * Limits what one file unpacks to, over all its layers. Unpacked data is streamed, so memory is safe without
 * a limit. But it is also stored as shards, and a few kilobytes of gzip within gzip can hold terabytes.
 */
export class UnpackLimit {
  private unpackedBytes = 0;

  constructor(private readonly packedBytes: () => number) {}

  add(bytes: number): void {
    this.unpackedBytes += bytes;
    if (this.unpackedBytes <= FILE_LIMITS.recordBytes + FILE_LIMITS.growth * this.packedBytes()) return;
    throw tooLarge(
      `The file unpacks to more than ${FILE_LIMITS.growth} times its size. Compress it only once.`,
    );
  }

  async *count(chunks: Chunks): Chunks {
    for await (const chunk of chunks) {
      this.add(chunk.length);
      yield chunk;
    }
  }
}
