/**
 * Answers plain requests straight from the socket. `node:http` builds two streams for every request, which costs twice
 * what a small model does, and copies a body once more. At the first request that is huge, slow or in any way unusual,
 * the connection is handed to `node:http` for good, with every byte that has not been answered.
 */
import { STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { readInPlace } from '../../platform/in-place-reads.ts';
import { endAndLinger, noteSent } from '../linger.ts';
import type { Pieces } from '../pieces.ts';
import { SMALL_REQUEST_BYTES } from '../small-request.ts';
import { HeadReader, type RequestHead } from './plain-head.ts';
import { UnreadBytes } from './unread-bytes.ts';

/** A request that takes longer to arrive is left to `node:http`, which has the time limits. */
const ARRIVAL_MS = 1000;
/** A reply up to this size is copied behind its head, and leaves in one write. */
const JOIN_BYTES = 64 * 1024;
const NOTHING: Buffer = Buffer.alloc(0);

export interface WireReply {
  readonly status: number;
  /** Names and values in turn. */
  readonly fields: readonly string[];
  readonly body: Pieces;
}

export interface ConnectionOwner {
  answer(head: RequestHead, body: Buffer, signal: AbortSignal, send: (reply: WireReply) => void): void;
  /** Asks to hold a body that is not small. It is told with `release` when it no longer does. */
  hold(bytes: number): boolean;
  release(bytes: number): void;
  handOver(socket: Socket): void;
  /** The connection has closed, or has been handed over. */
  forget(connection: QuickConnection): void;
}

/** What must follow the write of a reply's last byte. */
const signals = new WeakMap<Socket, AbortSignal>();

export function signalOf(socket: Socket): AbortSignal {
  const known = signals.get(socket);
  if (known !== undefined) return known;
  const gone = new AbortController();
  for (const event of ['finish', 'close']) socket.once(event, () => gone.abort());
  signals.set(socket, gone.signal);
  return gone.signal;
}

export function onceSent(socket: Socket, body: Pieces): () => void {
  return () => {
    noteSent(
      socket,
      body.reduce((bytes, piece) => bytes + piece.length, 0),
    );
    body.onSent?.();
  };
}

export class QuickConnection {
  readonly socket: Socket;
  private readonly owner: ConnectionOwner;
  private readonly heads = new HeadReader();
  private readonly unread = new UnreadBytes();
  /** Of the body that is being read or answered. */
  private heldBytes = 0;
  private answering = false;
  private handedOver = false;
  /** When the last answer left, or else when the next request began to arrive. */
  private since = Date.now();

  constructor(accepted: Socket, owner: ConnectionOwner) {
    this.socket = readInPlace(accepted, this.onRead) ?? accepted.on('data', this.onRead);
    this.owner = owner;
    this.socket.on('end', this.onEnd).on('error', this.onEnd).on('close', this.onClose);
  }

  /** Call this now and then. It closes the connection if it has been idle for so long. */
  check(idleMs: number): void {
    if (this.answering) return;
    const waitedMs = Date.now() - this.since;
    const { length } = this.unread.bytes;
    if (length === 0 && waitedMs >= idleMs) endAndLinger(this.socket);
    else if (length > 0 && waitedMs >= ARRIVAL_MS) this.handOver();
  }

  private readonly onRead = (bytes: Uint8Array): boolean => {
    if (this.handedOver) return this.socket.push(Buffer.from(bytes));
    // A request that crossed our close could not be answered, so it must not run.
    if (!this.socket.writable) return true;
    const { unread } = this;
    if (unread.bytes.length === 0) this.since = Date.now();
    unread.add(bytes);
    if (!this.answering) this.readRequest();
    else if (unread.bytes.length > SMALL_REQUEST_BYTES) this.socket.pause();
    return true;
  };

  /** As with `node:http`, a caller that stops sending has gone. */
  private readonly onEnd = (): void => this.socket.destroySoon();
  private readonly signal = (): AbortSignal => signalOf(this.socket);

  private readonly onClose = (): void => {
    if (!this.answering) this.release();
    this.owner.forget(this);
  };

  private readRequest(): void {
    const { unread } = this;
    const head = this.heads.read(unread.bytes);
    if (head === 'unfinished') return;
    const { headBytes, bodyBytes } = this.heads;
    if (head === 'unusual' || !this.hold(bodyBytes)) {
      this.handOver();
      return;
    }

    const end = headBytes + bodyBytes;
    unread.expect(end);
    if (unread.bytes.length < end) return;
    this.answering = true;
    this.owner.answer(head, unread.take(headBytes, end), this.signal(), this.send);
  }

  private hold(bytes: number): boolean {
    if (bytes <= SMALL_REQUEST_BYTES || this.heldBytes > 0) return true;
    if (this.owner.hold(bytes)) this.heldBytes = bytes;
    return this.heldBytes > 0;
  }

  private release(): void {
    if (this.heldBytes > 0) this.owner.release(this.heldBytes);
    this.heldBytes = 0;
  }

  private readonly send = ({ status, fields, body }: WireReply): void => {
    const { socket } = this;
    this.release();
    if (!socket.writable) return;
    let head = `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n`;
    for (let index = 0; index < fields.length; index += 2)
      head += `${fields[index]}: ${fields[index + 1]}\r\n`;

    const [only, more] = body;
    if (more === undefined && only !== undefined && only.length <= JOIN_BYTES) {
      const whole = Buffer.allocUnsafe(head.length + 2 + only.length);
      whole.set(only, whole.write(`${head}\r\n`, 'latin1'));
      socket.write(whole, body.onSent);
    } else {
      socket.cork();
      socket.write(`${head}\r\n`, 'latin1');
      for (const piece of body) socket.write(piece);
      socket.write(NOTHING, onceSent(socket, body));
      socket.uncork();
    }
    // A caller that does not read its answers is not read either.
    if (socket.writableNeedDrain) socket.once('drain', this.readNext);
    else this.readNext();
  };

  private readonly readNext = (): void => {
    this.answering = false;
    this.since = Date.now();
    if (this.unread.bytes.length === 0) return;
    this.socket.resume();
    this.readRequest();
  };

  private handOver(): void {
    const { socket } = this;
    socket
      .off('data', this.onRead)
      .off('end', this.onEnd)
      .off('error', this.onEnd)
      .off('close', this.onClose);
    this.handedOver = true;
    this.release();
    this.owner.forget(this);
    socket.pause().unshift(this.unread.take(0, this.unread.bytes.length));
    this.owner.handOver(socket);
    socket.resume();
  }
}
