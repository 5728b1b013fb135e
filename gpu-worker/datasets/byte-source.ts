import { createReadStream, statSync } from 'node:fs';

export type Chunks = AsyncIterable<Uint8Array>;

/** The bytes of one data file, wherever it is kept. */
export interface ByteSource {
  /** Its key or path: a hint at the format, and the id of a lone image. */
  readonly name: string;
  /** Absent when it can be read only once, from its start. */
  readonly size?: number;
  /** From `start` up to but not including `end`. The range is never empty, and the reader may stop early. */
  read(start?: number, end?: number): Chunks;
}

export type SizedSource = ByteSource & { readonly size: number };

const FILE_CHUNK_BYTES = 2 ** 18;

export function fileSource(path: string): ByteSource {
  const stats = statSync(path);
  const options = { highWaterMark: FILE_CHUNK_BYTES };
  if (!stats.isFile()) return streamSource(path, createReadStream(path, options));
  return {
    name: path,
    size: stats.size,
    read: (start = 0, end = Infinity) => createReadStream(path, { ...options, start, end: end - 1 }),
  };
}

export function bufferSource(name: string, bytes: Uint8Array): SizedSource {
  return {
    name,
    size: bytes.length,
    async *read(start = 0, end = bytes.length): Chunks {
      for (let at = start; at < end; at += FILE_CHUNK_BYTES) {
        yield bytes.subarray(at, Math.min(at + FILE_CHUNK_BYTES, end));
      }
    },
  };
}

export function streamSource(name: string, stream: Chunks): ByteSource {
  return { name, read: () => stream };
}

/** Like `source.read`, but the range may be empty. */
export async function* readRange(source: ByteSource, start: number, end: number): Chunks {
  if (start < end) yield* source.read(start, end);
}

export async function readBytes(source: ByteSource, start: number, end: number): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of readRange(source, start, end)) chunks.push(chunk);
  return Buffer.concat(chunks);
}

export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
