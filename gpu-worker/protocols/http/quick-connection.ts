/**
 * Answers small, plain requests straight from the socket. `node:http` builds two streams for every request, which
 * costs twice what a small model does. At the first request that is large, slow or in any way unusual, the
 * connection is handed to `node:http` for good, with every byte that has not been answered.
 */
import type { Socket } from 'node:net';
import type { Pieces } from '../pieces.ts';
import { SMALL_REQUEST_BYTES } from '../small-request.ts';
import { HeadReader, type RequestHead } from './plain-head.ts';
import { withHead } from './reply-head.ts';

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
  answer(head: RequestHead, body: Buffer, abandoned: () => boolean, send: (reply: WireReply) => void): void;
  handOver(socket: Socket): void;
  /** The connection has closed, or has been handed over. */
  forget(connection: QuickConnection): void;
}

export class QuickConnection {
  private readonly socket: Socket;
  private readonly owner: ConnectionOwner;
  private readonly heads = new HeadReader();
  private unread: Buffer = NOTHING;
  private answering = false;
  /** When the last answer left, or else when the next request began to arrive. */
  private since = Date.now();

  constructor(socket: Socket, owner: ConnectionOwner) {
    this.socket = socket;
    this.owner = owner;
    socket.on('data', this.onData).on('end', this.onEnd).on('error', this.onEnd).on('close', this.onClose);
  }

  /** Call this now and then. It closes the connection if it has been idle for so long. */
  check(idleMs: number): void {
    if (this.answering) return;
    const waitedMs = Date.now() - this.since;
    if (this.unread.length === 0 && waitedMs >= idleMs) this.socket.destroySoon();
    else if (this.unread.length > 0 && waitedMs >= ARRIVAL_MS) this.handOver();
  }

  private readonly onData = (chunk: Buffer): void => {
    if (this.unread.length === 0) this.since = Date.now();
    this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk]);
    if (!this.answering) this.readRequest();
    else if (this.unread.length > SMALL_REQUEST_BYTES) this.socket.pause();
  };

  /** As with `node:http`, a caller that stops sending has gone. */
  private readonly onEnd = (): void => this.socket.destroySoon();
  private readonly onClose = (): void => this.owner.forget(this);
  private readonly abandoned = (): boolean => !this.socket.writable;

  private readRequest(): void {
    const { unread } = this;
    const head = this.heads.read(unread);
    if (head === 'unfinished') return;
    const { headBytes, bodyBytes } = this.heads;
    if (head === 'unusual' || bodyBytes > SMALL_REQUEST_BYTES) {
      this.handOver();
      return;
    }

    const end = headBytes + bodyBytes;
    if (unread.length < end) return;
    this.unread = unread.length === end ? NOTHING : unread.subarray(end);
    this.answering = true;
    this.owner.answer(head, unread.subarray(end - bodyBytes, end), this.abandoned, this.send);
  }

  private readonly send = ({ status, fields, body }: WireReply): void => {
    const { socket } = this;
    if (!socket.writable) return;
    const [only, more] = body;
    if (more === undefined && only !== undefined && only.length <= JOIN_BYTES) {
      socket.write(withHead(status, fields, only), body.onSent);
    } else {
      socket.cork();
      socket.write(withHead(status, fields, NOTHING));
      for (const piece of body) socket.write(piece);
      if (body.onSent) socket.write(NOTHING, body.onSent);
      socket.uncork();
    }
    // A caller that does not read its answers is not read either.
    if (socket.writableNeedDrain) socket.once('drain', this.readNext);
    else this.readNext();
  };

  private readonly readNext = (): void => {
    this.answering = false;
    this.since = Date.now();
    if (this.unread.length === 0) return;
    this.socket.resume();
    this.readRequest();
  };

  private handOver(): void {
    const { socket } = this;
    socket
      .off('data', this.onData)
      .off('end', this.onEnd)
      .off('error', this.onEnd)
      .off('close', this.onClose);
    this.owner.forget(this);
    socket.pause().unshift(this.unread);
    this.owner.handOver(socket);
    socket.resume();
  }
}
