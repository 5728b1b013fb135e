/** HTTP/2's frames, from RFC 9113. */

export const FRAME = {
  data: 0,
  headers: 1,
  priority: 2,
  reset: 3,
  settings: 4,
  pushPromise: 5,
  ping: 6,
  goAway: 7,
  windowUpdate: 8,
  continuation: 9,
} as const;

export const FLAG = { endStream: 1, ack: 1, endHeaders: 4, padded: 8, priority: 32 } as const;

export const ERROR_CODE = {
  none: 0,
  protocol: 1,
  internal: 2,
  flowControl: 3,
  streamClosed: 5,
  frameSize: 6,
  refusedStream: 7,
  cancel: 8,
  compression: 9,
  calmDown: 11,
} as const;

export const HEAD_BYTES = 9;
/** The largest payload that every peer takes, and the largest that we do. */
export const MAX_PAYLOAD_BYTES = 16_384;
export const MAX_WINDOW = 2 ** 31 - 1;

const NOTHING: Buffer = Buffer.alloc(0);

/** The peer broke the protocol, and the connection ends. */
export class ConnectionError extends Error {
  readonly code: number;

  constructor(code: keyof typeof ERROR_CODE, message: string) {
    super(message);
    this.code = ERROR_CODE[code];
  }
}

export interface Frame {
  readonly type: number;
  readonly flags: number;
  readonly streamId: number;
  readonly payload: Buffer;
}

/** Cuts a connection's bytes into frames. It copies only one that lies across two chunks. */
export class FrameSplitter {
  private begun: Buffer = NOTHING;

  push(chunk: Buffer, onFrame: (frame: Frame) => void): void {
    let at = 0;
    while (this.begun.length > 0 && at < chunk.length) {
      const more = chunk.subarray(at, at + sizeAt(this.begun, 0) - this.begun.length);
      const joined = Buffer.concat([this.begun, more]);
      const isWhole = joined.length === sizeAt(joined, 0);
      at += more.length;
      this.begun = isWhole ? NOTHING : joined;
      if (isWhole) onFrame(frameAt(joined, 0, joined.length));
    }
    while (at < chunk.length) {
      const end = at + sizeAt(chunk, at);
      if (end > chunk.length) this.begun = chunk.subarray(at);
      else onFrame(frameAt(chunk, at, end));
      at = end;
    }
  }
}

export function frameHead(type: number, flags: number, streamId: number, payloadBytes: number): Buffer {
  const head = Buffer.allocUnsafe(HEAD_BYTES);
  head.writeUInt32BE(payloadBytes * 256 + type, 0);
  head[4] = flags;
  head.writeUInt32BE(streamId, 5);
  return head;
}

export function uint32s(...values: readonly number[]): Buffer {
  const bytes = Buffer.allocUnsafe(values.length * 4);
  for (const [index, value] of values.entries()) bytes.writeUInt32BE(value, index * 4);
  return bytes;
}

/** What a DATA or HEADERS frame carries, without its padding and priority. */
export function contentOf({ type, flags, payload }: Frame): Buffer {
  const padded = (flags & FLAG.padded) !== 0;
  const start = (padded ? 1 : 0) + (type === FRAME.headers && flags & FLAG.priority ? 5 : 0);
  if (start === 0) return payload;
  const end = payload.length - (padded ? (payload[0] ?? 0) : 0);
  if (end < start) throw new ConnectionError('protocol', 'a frame is shorter than its padding');
  return payload.subarray(start, end);
}

/** Of the frame that starts there, as far as the bytes so far show. */
function sizeAt(bytes: Buffer, at: number): number {
  if (bytes.length - at < HEAD_BYTES) return HEAD_BYTES;
  const payloadBytes = bytes.readUInt32BE(at) >>> 8;
  if (payloadBytes <= MAX_PAYLOAD_BYTES) return HEAD_BYTES + payloadBytes;
  throw new ConnectionError('frameSize', `a frame has ${payloadBytes} bytes, over ${MAX_PAYLOAD_BYTES}`);
}

function frameAt(bytes: Buffer, at: number, end: number): Frame {
  return {
    type: bytes[at + 3] as number,
    flags: bytes[at + 4] as number,
    streamId: bytes.readUInt32BE(at + 5) & MAX_WINDOW,
    payload: bytes.subarray(at + HEAD_BYTES, end),
  };
}
