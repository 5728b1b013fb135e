import { promisify } from 'node:util';
import { gunzip, inflate } from 'node:zlib';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { byteLength } from '../sockets.ts';

/** A flag for compression, then the message's length. */
export const PREFIX_BYTES = 5;

/** Pieces up to this size are cheaper to join than to write one by one. */
const JOIN_BYTES = 16 * 1024;

export interface Frame {
  readonly compressed: boolean;
  readonly message: Buffer;
}

/** Cuts the bytes of a call into messages. Memory follows what has arrived, not what a prefix announces. */
export class FrameReader {
  private chunks: Buffer[] = [];
  private heldBytes = 0;
  private neededBytes = PREFIX_BYTES;

  constructor(private readonly maxBytes: number) {}

  /** Whether a message has begun and not ended. */
  get midMessage(): boolean {
    return this.heldBytes > 0;
  }

  /** Returns the messages that `chunk` completes. */
  push(chunk: Buffer): Frame[] {
    const frames: Frame[] = [];
    this.chunks.push(chunk);
    this.heldBytes += chunk.length;
    if (this.heldBytes < this.neededBytes) return frames;

    let rest = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks, this.heldBytes);
    for (;;) {
      this.neededBytes = PREFIX_BYTES + (rest.length < PREFIX_BYTES ? 0 : rest.readUInt32BE(1));
      if (this.neededBytes - PREFIX_BYTES > this.maxBytes) throw tooLarge(this.maxBytes);
      if (rest.length < this.neededBytes) break;
      frames.push({ compressed: rest[0] !== 0, message: rest.subarray(PREFIX_BYTES, this.neededBytes) });
      rest = rest.subarray(this.neededBytes);
    }
    this.chunks = rest.length === 0 ? [] : [rest];
    this.heldBytes = rest.length;
    return frames;
  }
}

/** The buffers to write for one message. Large pieces go out as they are. */
export function frame(message: readonly Uint8Array[]): Uint8Array[] {
  const length = byteLength(message);
  const prefix = Buffer.allocUnsafe(PREFIX_BYTES);
  prefix[0] = 0;
  prefix.writeUInt32BE(length, 1);
  return length <= JOIN_BYTES ? [Buffer.concat([prefix, ...message])] : [prefix, ...message];
}

export async function decompress(message: Buffer, encoding: string, maxBytes: number): Promise<Buffer> {
  if (encoding !== 'gzip' && encoding !== 'deflate') {
    throw new TensorlaneError('unsupported', `grpc-encoding is ${quote(encoding)}. Use gzip or deflate`);
  }
  try {
    return await promisify(encoding === 'gzip' ? gunzip : inflate)(message, { maxOutputLength: maxBytes });
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') throw tooLarge(maxBytes);
    throw new TensorlaneError('invalid', `the message is not ${encoding}: ${messageOf(cause)}`, { cause });
  }
}

function tooLarge(maxBytes: number): TensorlaneError {
  return new TensorlaneError(
    'too-large',
    `the message is over the limit of ${maxBytes} bytes. Send fewer rows at once, or use a batch job`,
  );
}
