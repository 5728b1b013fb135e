/**
 * The server's side of HTTP/2, as far as gRPC uses it: no push, no priorities and no upgrade. `node:http2` makes a
 * duplex stream of each call and two writes of each reply, and takes four times the CPU for a small call.
 */
import type { Socket } from 'node:net';
import { messageOf } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { endAndLinger } from '../sockets.ts';
import {
  ConnectionError,
  contentOf,
  ERROR_CODE,
  FLAG,
  FRAME,
  type Frame,
  FrameSplitter,
  MAX_WINDOW,
  uint32s,
} from './frames.ts';
import { HeaderBlockReader, type HeaderFields } from './hpack.ts';
import { Outbox } from './outbox.ts';
import { checkFrame, initialWindowIn, OUR_SETTINGS } from './rules.ts';
import { type Link, STREAM_WINDOW_BYTES, Stream, type StreamListener } from './stream.ts';

export interface ConnectionOwner {
  onStream(stream: Stream, headers: HeaderFields): StreamListener | undefined;
  /** The connection is ending over this. Anything but a `ConnectionError` is our own fault. */
  onError(error: unknown): void;
}

const PREFACE = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
const FIRST_WINDOW_BYTES = 65_535;
const CONNECTION_WINDOW_BYTES = 4 * STREAM_WINDOW_BYTES;

export class Http2Connection implements Link {
  readonly outbox: Outbox;
  readonly windows: Link['windows'] = { connection: FIRST_WINDOW_BYTES, initial: FIRST_WINDOW_BYTES };
  private readonly splitter = new FrameSplitter();
  private readonly headers = new HeaderBlockReader();
  private readonly streams = new Map<number, Stream>();
  private readonly waiting = new Set<Stream>();
  private state: 'open' | 'draining' | 'ended' = 'open';
  private prefaceAt = 0;
  private lastStreamId = 0;
  /** Closed streams whose work goes on. */
  private lingering = 0;
  private receivedBytes = 0;
  private awaitsRoom = false;

  constructor(
    private readonly socket: Socket,
    private readonly owner: ConnectionOwner,
  ) {
    this.outbox = new Outbox(socket);
    this.outbox.add(FRAME.settings, 0, 0, OUR_SETTINGS);
    this.outbox.add(FRAME.windowUpdate, 0, 0, uint32s(CONNECTION_WINDOW_BYTES - FIRST_WINDOW_BYTES));
    // A peer that hangs up is no fault of ours, and its streams learn of it as they close.
    socket.on('data', this.read).on('error', () => {});
    socket.on('close', () => this.end());
  }

  /** Takes no new streams, and finishes those it has. The peer then closes, which shows that they have arrived. */
  drain(): void {
    if (this.state !== 'open') return;
    this.state = 'draining';
    this.outbox.add(FRAME.goAway, 0, 0, uint32s(this.lastStreamId, ERROR_CODE.none));
    if (this.lastStreamId === 0) this.end();
  }

  /** Whether it is only waiting for the peer to close. */
  get isDrained(): boolean {
    return this.state !== 'open' && this.streams.size === 0 && this.socket.writableLength === 0;
  }

  wait(stream: Stream): void {
    this.waiting.add(stream);
    if (this.outbox.hasRoom || this.awaitsRoom) return;
    this.awaitsRoom = true;
    this.outbox.whenSent(() => {
      this.awaitsRoom = false;
      this.sendWaiting();
    });
  }

  forget(stream: Stream, work: Promise<void> | undefined): void {
    this.streams.delete(stream.id);
    this.waiting.delete(stream);
    if (work !== undefined) {
      this.lingering++;
      void work.finally(() => this.lingering--);
    }
  }

  private readonly read = (chunk: Buffer): void => {
    if (this.state === 'ended') return;
    try {
      this.splitter.push(this.prefaceAt < PREFACE.length ? this.passPreface(chunk) : chunk, this.onFrame);
      this.sendWaiting();
    } catch (error) {
      this.owner.onError(error);
      const code = error instanceof ConnectionError ? error.code : ERROR_CODE.internal;
      const reason = Buffer.from(messageOf(error).slice(0, 1024));
      this.outbox.add(FRAME.goAway, 0, 0, Buffer.concat([uint32s(this.lastStreamId, code), reason]));
      this.end();
    }
  };

  private passPreface(chunk: Buffer): Buffer {
    const expected = PREFACE.subarray(this.prefaceAt, this.prefaceAt + chunk.length);
    if (!expected.equals(chunk.subarray(0, expected.length))) {
      throw new ConnectionError('protocol', 'this port speaks gRPC, over HTTP/2. REST has a port of its own');
    }
    this.prefaceAt += expected.length;
    return chunk.subarray(expected.length);
  }

  private readonly onFrame = (frame: Frame): void => {
    if (this.state === 'ended') return;
    const { type, flags, streamId, payload } = frame;
    this.headers.check(frame);
    checkFrame(frame, this.lastStreamId);
    // Frames for a stream that has closed may have been on their way, and are passed over.
    const stream = this.streams.get(streamId);
    if (type === FRAME.data) this.onData(frame, stream);
    else if (type === FRAME.headers || type === FRAME.continuation) this.onHeaders(frame, stream);
    else if (type === FRAME.windowUpdate && streamId !== 0)
      stream?.grant(payload.readUInt32BE() & MAX_WINDOW);
    else if (type === FRAME.windowUpdate) this.grant(payload.readUInt32BE() & MAX_WINDOW);
    else if (type === FRAME.reset) stream?.close();
    else if (type === FRAME.ping && !(flags & FLAG.ack))
      this.outbox.add(type, FLAG.ack, 0, Buffer.from(payload));
    else if (type === FRAME.settings && !(flags & FLAG.ack)) {
      this.windows.initial = initialWindowIn(payload) ?? this.windows.initial;
      this.outbox.add(type, FLAG.ack, 0, Buffer.alloc(0));
    }
  };

  /** Only a stream's window holds a peer back, so that a slow call stops no other. */
  private onData(frame: Frame, stream: Stream | undefined): void {
    this.receivedBytes += frame.payload.length;
    if (this.receivedBytes >= CONNECTION_WINDOW_BYTES / 2) {
      this.outbox.add(FRAME.windowUpdate, 0, 0, uint32s(this.receivedBytes));
      this.receivedBytes = 0;
    }
    stream?.receive(contentOf(frame), frame.payload.length);
    if (frame.flags & FLAG.endStream) stream?.receiveEnd();
  }

  private onHeaders(frame: Frame, known: Stream | undefined): void {
    const block = this.headers.push(frame);
    if (block === undefined) return;
    if (known?.received) known.reset('streamClosed');
    else if (!block.endsStream) known?.reset('protocol');
    const stream = frame.streamId > this.lastStreamId ? this.open(frame.streamId, block.fields) : known;
    if (block.endsStream) stream?.receiveEnd();
  }

  private open(id: number, headers: HeaderFields): Stream {
    this.lastStreamId = id;
    const stream = new Stream(id, this);
    // Otherwise a peer could start work without bound, by resetting each stream as it opens it.
    const isFull = Math.max(this.streams.size, this.lingering) >= LIMITS.connectionCalls;
    if (isFull || this.state !== 'open') stream.reset('refusedStream');
    else {
      this.streams.set(id, stream);
      stream.listener = this.owner.onStream(stream, headers);
    }
    return stream;
  }

  private grant(bytes: number): void {
    this.windows.connection += bytes;
    if (bytes === 0) throw new ConnectionError('protocol', 'a window grows by nothing');
    if (this.windows.connection > MAX_WINDOW)
      throw new ConnectionError('flowControl', 'the window is too large');
  }

  /** One that takes all the room goes to the back. */
  private sendWaiting(): void {
    if (this.waiting.size === 0) return;
    for (const stream of [...this.waiting]) {
      if (this.windows.connection <= 0) return;
      if (this.outbox.hasRoom) {
        this.waiting.delete(stream);
        stream.send();
      } else this.wait(stream);
    }
  }

  private end(): void {
    if (this.state === 'ended') return;
    this.state = 'ended';
    for (const stream of this.streams.values()) stream.close();
    this.outbox.whenSent(() => endAndLinger(this.socket));
  }
}
