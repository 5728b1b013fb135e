import { asBuffer, type Chunks } from './byte-source.ts';
import { overLimit } from './over-limit.ts';

/** Reads a stream by counts of bytes, and can look ahead. Iterating it gives whatever is left. */
export class ByteCursor implements Chunks {
  /** How many bytes have been taken. */
  position = 0;
  readonly #chunks: AsyncIterator<Uint8Array>;
  #ahead: Buffer = Buffer.alloc(0);

  constructor(chunks: Chunks) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  /** The next `length` bytes, or fewer at the end. */
  async peek(length: number): Promise<Buffer> {
    if (this.#ahead.length < length) {
      const parts: Uint8Array[] = this.#ahead.length > 0 ? [this.#ahead] : [];
      for (let held = this.#ahead.length; held < length; ) {
        const { done, value } = await this.#chunks.next();
        if (done) break;
        parts.push(value);
        held += value.length;
      }
      this.#ahead = parts.length === 1 ? asBuffer(parts[0] as Uint8Array) : Buffer.concat(parts);
    }
    return this.#ahead.subarray(0, length);
  }

  async take(length: number): Promise<Buffer> {
    const bytes = await this.peek(length);
    this.#ahead = this.#ahead.subarray(bytes.length);
    this.position += bytes.length;
    return bytes;
  }

  /** Whatever is left, which `what` names if it is over `maxBytes`. */
  async takeRest(maxBytes: number, what: string): Promise<Buffer> {
    const parts: Uint8Array[] = [];
    const start = this.position;
    for await (const chunk of this) {
      if (this.position - start > maxBytes) throw overLimit(what, maxBytes);
      parts.push(chunk);
    }
    return Buffer.concat(parts);
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Buffer> {
    try {
      while ((await this.peek(1)).length > 0) yield await this.take(this.#ahead.length);
    } finally {
      await this.close();
    }
  }

  async close(): Promise<void> {
    await this.#chunks.return?.();
  }
}
