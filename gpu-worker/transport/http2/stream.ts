import { ERROR_CODE, FLAG, FRAME, MAX_PAYLOAD_BYTES, MAX_WINDOW, uint32s } from './frames.ts';
import type { Outbox } from './outbox.ts';

/** The default of 64 KiB would make a large tensor wait for an acknowledgement that often. */
export const STREAM_WINDOW_BYTES = 4 * 2 ** 20;

export interface StreamListener {
  /** Call `consumed` for these bytes, or the peer soon stops sending. */
  onData(chunk: Buffer): void;
  onEnd(): void;
  /** Nothing more can be sent. Work that goes on regardless counts against the connection until this settles. */
  onClose(): Promise<void> | undefined;
}

/** What the streams of a connection share. */
export interface Link {
  readonly outbox: Outbox;
  /** Bytes of data that the peer will still take on the whole connection, and at first on each stream. */
  readonly windows: { connection: number; initial: number };
  /** Asks for `send` to be called when there may be room again. */
  wait(stream: Stream): void;
  forget(stream: Stream, work: Promise<void> | undefined): void;
}

/** One request and its answer. Header blocks are those of `encodeHeaders`, and must fit one frame. */
export class Stream {
  listener: StreamListener | undefined;
  closed = false;
  /** Whether the peer has sent all of its request. */
  received = false;
  /** Since when data has been waiting for the peer to take any of it. */
  blockedSince: number | undefined;
  /** Data, and callbacks for when the data before them has gone. */
  private readonly unsent: (Uint8Array | (() => void))[] = [];
  private trailers: Buffer | undefined;
  /** What the peer has granted beyond the first window, less what has been sent. */
  private credit = 0;
  private ourWindow = STREAM_WINDOW_BYTES;
  private consumedBytes = 0;

  constructor(
    readonly id: number,
    private readonly link: Link,
  ) {}

  consumed(bytes: number): void {
    this.consumedBytes += bytes;
    if (this.consumedBytes < STREAM_WINDOW_BYTES / 2 || this.received || this.closed) return;
    this.link.outbox.add(FRAME.windowUpdate, 0, this.id, uint32s(this.consumedBytes));
    this.ourWindow += this.consumedBytes;
    this.consumedBytes = 0;
  }

  respond(headers: Buffer): void {
    if (!this.closed) this.link.outbox.add(FRAME.headers, FLAG.endHeaders, this.id, headers);
  }

  /** The pieces must not change until `onSent`, which is also called if they never leave. */
  write(pieces: readonly Uint8Array[], onSent?: () => void): void {
    this.unsent.push(...pieces);
    if (onSent) this.unsent.push(onSent);
    this.send();
  }

  /** Ends the answer after its data. With no `respond` before it, these are its only headers. */
  end(trailers: Buffer): void {
    this.trailers = trailers;
    this.send();
  }

  /** Sends as much as the peer and the socket have room for. */
  send(): void {
    const { outbox } = this.link;
    for (let next = this.unsent[0]; next !== undefined; next = this.unsent[0]) {
      if (typeof next === 'function') outbox.whenSent(next);
      else if (!this.closed && !this.sendData(next)) return;
      this.unsent.shift();
    }
    if (this.closed || this.trailers === undefined) return;
    outbox.add(FRAME.headers, FLAG.endHeaders | FLAG.endStream, this.id, this.trailers);
    if (this.received) this.close();
    else this.reset('none');
  }

  /** `frameBytes` includes the padding. */
  receive(data: Buffer, frameBytes: number): void {
    this.ourWindow -= frameBytes;
    if (this.received) this.reset('streamClosed');
    else if (this.ourWindow < 0) this.reset('flowControl');
    else {
      this.consumed(frameBytes - data.length);
      if (data.length > 0) this.listener?.onData(data);
    }
  }

  receiveEnd(): void {
    if (this.closed) return;
    this.received = true;
    this.listener?.onEnd();
  }

  grant(bytes: number): void {
    this.credit += bytes;
    if (bytes === 0) this.reset('protocol');
    else if (this.link.windows.initial + this.credit > MAX_WINDOW) this.reset('flowControl');
  }

  reset(code: keyof typeof ERROR_CODE): void {
    if (!this.closed) this.link.outbox.add(FRAME.reset, 0, this.id, uint32s(ERROR_CODE[code]));
    this.close();
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.send();
    this.link.forget(this, this.listener?.onClose());
  }

  /** Returns whether all of it has gone. If not, the rest takes its place in the queue. */
  private sendData(data: Uint8Array): boolean {
    const { outbox, windows } = this.link;
    for (let at = 0; at < data.length; ) {
      const size = Math.min(
        data.length - at,
        MAX_PAYLOAD_BYTES,
        windows.connection,
        windows.initial + this.credit,
      );
      if (size <= 0 || !outbox.hasRoom) {
        this.unsent[0] = data.subarray(at);
        this.blockedSince ??= performance.now();
        this.link.wait(this);
        return false;
      }
      outbox.add(FRAME.data, 0, this.id, size === data.length ? data : data.subarray(at, at + size));
      windows.connection -= size;
      this.credit -= size;
      this.blockedSince = undefined;
      at += size;
    }
    return true;
  }
}
