import { TensorlaneError } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import type { Chunks } from '../byte-source.ts';

/**
 * Counts what one file unpacks to, over all its layers. Unpacked data is streamed, so memory is safe without
 * this. But it is also stored as shards, and a few kilobytes of gzip within gzip can hold terabytes.
 */
export class Growth {
  private readonly packedBytes: () => number;
  private unpackedBytes = 0;

  constructor(packedBytes: () => number) {
    this.packedBytes = packedBytes;
  }

  add(bytes: number): void {
    this.unpackedBytes += bytes;
    if (this.unpackedBytes <= FILE_LIMITS.recordBytes + FILE_LIMITS.growth * this.packedBytes()) return;
    throw new TensorlaneError(
      'too-large',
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
