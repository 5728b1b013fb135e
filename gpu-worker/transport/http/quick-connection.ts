/**
 * Answers plain HTTP/1.1 requests straight from the socket, where `node:http` would build two streams for each. That
 * gives a small model two thirds more requests a second. At the first request that is huge, slow or in any way unusual,
 * the connection is handed to `node:http` for good, with every byte that has not been answered.
 */
import { type IncomingHttpHeaders, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { byteLength, cutIfStalled, endAndLinger, SMALL_REQUEST_BYTES } from '../sockets.ts';

export interface RequestHead {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
}

/** Puts one reply on a connection. `done` is called once, when the bytes have left this process or never will. */
export interface ReplyWriter {
  readonly socket: Socket;
  /** Aborts when the connection can carry no more. */
  readonly signal: AbortSignal;
  /** Writes a whole reply. `fields` are the headers' names and values in turn. */
  writeReply(status: number, fields: string[], body: readonly Uint8Array[], done: () => void): void;
  /** Begins a reply whose body follows in chunks. */
  writeHead(status: number, fields: string[]): void;
  writeChunk(chunk: Uint8Array, done: () => void): void;
  endChunks(done: () => void): void;
  /** Ends the connection in a way that shows the reply to be unfinished. */
  cut(): void;
}

export interface ConnectionOwner {
  readonly stallMs: number;
  answer(head: RequestHead, body: Buffer, writer: ReplyWriter): void;
  /** Says whether the server has room for a body that is not small. If so, it counts until `release`. */
  hold(bytes: number): boolean;
  release(bytes: number): void;
  handOver(connection: QuickConnection): void;
}

const PLAIN_HEAD = /^(GET|POST) (\/[!-~]*) HTTP\/1\.1(?:\r\n[\w-]+:[\t -~]*)+$/;
const LENGTH_LINE = /\r\ncontent-length:[\t ]*(\d{1,9})(?=\r\n|$)/i;
const HEAD_END = Buffer.from('\r\n\r\n');
const MAX_HEAD_BYTES = 8 * 1024;
/** A request that takes longer to arrive is left to `node:http`, which has the time limits. */
const ARRIVAL_MS = 1000;
/** A body up to this size is copied behind its head, and leaves in one write. */
const JOIN_BYTES = 64 * 1024;

export class QuickConnection implements ReplyWriter {
  /** What has come, and is not yet part of a request. */
  private unread: Buffer[] = [];
  private unreadBytes = 0;
  /** The request whose body is arriving, and where in the unread bytes that body starts and ends. */
  private arriving: { readonly head: RequestHead; readonly start: number; readonly end: number } | undefined;
  /** The latest head, and its text but for the length. */
  private latest: { readonly text: string; readonly head?: RequestHead } = { text: '' };
  /** What the owner counts for the body that is being read or answered. */
  private heldBytes = 0;
  private answering = false;
  /** When the last reply left, or else when the next request began to arrive. */
  private since = Date.now();

  constructor(
    readonly socket: Socket,
    readonly signal: AbortSignal,
    private readonly owner: ConnectionOwner,
  ) {
    socket.on('data', this.onData).on('end', this.onEnd).on('error', this.onEnd).on('close', this.onClose);
    socket.on('timeout', this.onTimeout);
  }

  /** Call this now and then. It closes the connection if it has been idle for `idleMs`. */
  check(idleMs: number): void {
    if (this.answering) return;
    const waitedMs = Date.now() - this.since;
    if (this.unreadBytes === 0 && waitedMs >= idleMs) endAndLinger(this.socket);
    else if (this.unreadBytes > 0 && waitedMs >= ARRIVAL_MS) this.handOver();
  }

  writeReply(status: number, fields: string[], body: readonly Uint8Array[], done: () => void): void {
    this.release();
    const head = headText(status, fields);
    const length = byteLength(body);
    if (length > JOIN_BYTES) {
      this.write([head, ...body], () => this.finish(done));
      return;
    }
    const whole = Buffer.allocUnsafe(head.length + length);
    let at = whole.write(head, 'latin1');
    for (const piece of body) {
      whole.set(piece, at);
      at += piece.length;
    }
    this.write([whole], () => this.finish(done));
  }

  writeHead(status: number, fields: string[]): void {
    this.release();
    this.write([headText(status, [...fields, 'transfer-encoding', 'chunked'])], () => {});
  }

  writeChunk(chunk: Uint8Array, done: () => void): void {
    this.write([`${chunk.length.toString(16)}\r\n`, chunk, '\r\n'], done);
  }

  endChunks(done: () => void): void {
    this.write(['0\r\n\r\n'], () => this.finish(done));
  }

  cut(): void {
    this.socket.destroy();
  }

  private readonly onData = (chunk: Buffer): void => {
    // A request that crossed our close could not be answered, so it must not run.
    if (!this.socket.writable) return;
    if (this.unreadBytes === 0) this.since = Date.now();
    this.unread.push(chunk);
    this.unreadBytes += chunk.length;
    if (!this.answering) this.readRequest();
    else if (this.unreadBytes > SMALL_REQUEST_BYTES) this.socket.pause();
  };

  /** As with `node:http`, a caller that stops sending has gone. */
  private readonly onEnd = (): void => this.socket.destroySoon();

  private readonly onTimeout = (): void => cutIfStalled(this.socket);

  private readonly onClose = (): void => {
    if (!this.answering) this.release();
  };

  private readRequest(): void {
    if (this.arriving === undefined) {
      const bytes = this.joinUnread();
      const headEnd = bytes.indexOf(HEAD_END);
      if (headEnd < 0 && bytes.length <= MAX_HEAD_BYTES) return;
      const fits = headEnd >= 0 && headEnd <= MAX_HEAD_BYTES;
      const [text, bodyBytes] = takeLength(fits ? bytes.toString('latin1', 0, headEnd) : '');
      // A client's requests mostly differ in their length alone, so the rest is parsed only when it changes.
      if (text !== this.latest.text) this.latest = { text, head: readPlainHead(text) };
      const { head } = this.latest;
      if (head === undefined || !this.hold(bodyBytes)) {
        this.handOver();
        return;
      }
      const start = headEnd + HEAD_END.length;
      this.arriving = { head, start, end: start + bodyBytes };
    }

    const { head, start, end } = this.arriving;
    if (this.unreadBytes < end) return;
    const bytes = this.joinUnread();
    this.unread = bytes.length > end ? [bytes.subarray(end)] : [];
    this.unreadBytes -= end;
    this.arriving = undefined;
    this.answering = true;
    this.owner.answer(head, bytes.subarray(start, end), this);
  }

  private joinUnread(): Buffer {
    if (this.unread.length !== 1) this.unread = [Buffer.concat(this.unread, this.unreadBytes)];
    return this.unread[0] as Buffer;
  }

  private hold(bytes: number): boolean {
    if (bytes <= SMALL_REQUEST_BYTES) return true;
    if (this.owner.hold(bytes)) this.heldBytes = bytes;
    return this.heldBytes > 0;
  }

  private release(): void {
    if (this.heldBytes > 0) this.owner.release(this.heldBytes);
    this.heldBytes = 0;
  }

  private write(pieces: readonly (Uint8Array | string)[], done: () => void): void {
    const { socket } = this;
    if (socket.writable) {
      if (pieces.length > 1) socket.cork();
      for (const piece of pieces) socket.write(piece, 'latin1');
      socket.uncork();
      // The kernel takes most replies at once, and those need neither a callback nor a time limit.
      if (socket.writableLength > 0) {
        socket.setTimeout(this.owner.stallMs).write('', () => done());
        return;
      }
    }
    done();
  }

  /** The next request waits until a reply has left, so that a caller who does not read is not read either. */
  private finish(done: () => void): void {
    done();
    this.answering = false;
    this.since = Date.now();
    if (this.unreadBytes === 0) return;
    this.socket.resume();
    if (this.socket.writable) this.readRequest();
  }

  private handOver(): void {
    const { socket } = this;
    socket
      .off('data', this.onData)
      .off('end', this.onEnd)
      .off('error', this.onEnd)
      .off('close', this.onClose);
    socket.setTimeout(0).off('timeout', this.onTimeout);
    this.release();
    socket.pause().unshift(this.joinUnread());
    this.unread = [];
    this.owner.handOver(this);
    socket.resume();
  }
}

/** A head without the line that gives the length of its body, and that length. */
function takeLength(head: string): [rest: string, bodyBytes: number] {
  const line = LENGTH_LINE.exec(head);
  if (line === null) return [head, 0];
  return [head.slice(0, line.index) + head.slice(line.index + line[0].length), Number(line[1])];
}

/**
 * Reads a head, given without its length and blank line, if there is only one way to read it. Anything else,
 * right or wrong, gives nothing: a repeated or folded header, a chunked body, an upgrade, another method.
 */
function readPlainHead(text: string): RequestHead | undefined {
  const [, method, url] = PLAIN_HEAD.exec(text) ?? [];
  if (method === undefined || url === undefined) return undefined;

  const headers: Record<string, string> = {};
  for (let start = text.indexOf('\r\n'); start >= 0; ) {
    const colon = text.indexOf(':', start);
    const end = text.indexOf('\r\n', colon);
    const name = text.slice(start + 2, colon).toLowerCase();
    if (name in headers) return undefined;
    headers[name] = text.slice(colon + 1, end < 0 ? undefined : end).trim();
    start = end;
  }

  const { host, expect, connection = 'keep-alive' } = headers;
  const plain =
    host !== undefined &&
    expect === undefined &&
    headers['transfer-encoding'] === undefined &&
    headers['content-length'] === undefined &&
    connection.toLowerCase() === 'keep-alive';
  return plain ? { method, url, headers } : undefined;
}

function headText(status: number, fields: readonly string[]): string {
  let head = `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n`;
  for (let index = 0; index < fields.length; index += 2) head += `${fields[index]}: ${fields[index + 1]}\r\n`;
  return `${head}\r\n`;
}
