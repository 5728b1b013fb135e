/** Reading the bytes of a data file, from a disk, a pipe, memory or any other source. */
import { createReadStream, statSync } from 'node:fs';
import { messageOf, TensorlaneError } from '../../contracts/errors.ts';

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

/** Reads a stream a given number of bytes at a time, and can look ahead. Iterating it gives whatever is left. */
export class ByteCursor implements Chunks {
  /** How many bytes have been taken. */
  position = 0;
  private readonly chunks: AsyncIterator<Uint8Array>;
  private ahead: Buffer = Buffer.alloc(0);

  constructor(chunks: Chunks) {
    this.chunks = chunks[Symbol.asyncIterator]();
  }

  /** The next `length` bytes, or fewer at the end. */
  async peek(length: number): Promise<Buffer> {
    if (this.ahead.length < length) {
      const parts: Uint8Array[] = this.ahead.length > 0 ? [this.ahead] : [];
      for (let held = this.ahead.length; held < length; ) {
        const { done, value } = await this.chunks.next();
        if (done) break;
        parts.push(value);
        held += value.length;
      }
      this.ahead = parts.length === 1 ? asBuffer(parts[0] as Uint8Array) : Buffer.concat(parts);
    }
    return this.ahead.subarray(0, length);
  }

  async take(length: number): Promise<Buffer> {
    const bytes = await this.peek(length);
    this.ahead = this.ahead.subarray(bytes.length);
    this.position += bytes.length;
    return bytes;
  }

  /** Takes all that is left. If that is over `maxBytes`, the error calls it `what`. */
  async takeRest(maxBytes: number, what: string): Promise<Buffer> {
    const parts: Uint8Array[] = [];
    const start = this.position;
    for await (const chunk of this) {
      checkSize(what, this.position - start, maxBytes);
      parts.push(chunk);
    }
    return Buffer.concat(parts);
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Buffer> {
    try {
      while ((await this.peek(1)).length > 0) yield await this.take(this.ahead.length);
    } finally {
      await this.close();
    }
  }

  async close(): Promise<void> {
    await this.chunks.return?.();
  }
}

/**
 * Tells a damaged file from a failure of the storage. A library that decodes a stream reports both alike, but only
 * the second is worth a retry. Give the library its input through `watch`, and pass what it throws to `explain`.
 */
export class DecodeErrors {
  private storageError?: unknown;

  constructor(private readonly what: string) {}

  async *watch(chunks: Chunks): Chunks {
    try {
      yield* chunks;
    } catch (error) {
      this.storageError ??= error;
      throw error;
    }
  }

  /** The library's output, with whatever it throws explained. */
  async *explained<T>(output: AsyncIterable<T>): AsyncIterable<T> {
    try {
      yield* output;
    } catch (error) {
      throw this.explain(error);
    }
  }

  explain(cause: unknown): unknown {
    if (this.storageError !== undefined) return this.storageError;
    if (cause instanceof TensorlaneError) return cause;
    const message = `${this.what} is damaged or cut short (${messageOf(cause)}).`;
    return new TensorlaneError('invalid', message, { cause });
  }
}

export function tooLarge(message: string): TensorlaneError {
  return new TensorlaneError('too-large', message);
}

export function overLimit(what: string, maxBytes: number): TensorlaneError {
  return tooLarge(`${what} is over the limit of ${maxBytes / 2 ** 20} MiB.`);
}

export function checkSize(what: string, bytes: number, maxBytes: number): void {
  if (bytes > maxBytes) throw overLimit(what, maxBytes);
}
