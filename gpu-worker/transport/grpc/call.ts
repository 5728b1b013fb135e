import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import {
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import { grpcCodeOf, kindOf, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { REQUEST_ID_HEADER } from '../../../contracts/http/headers.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { noteGarbage } from '../../platform/garbage.ts';
import type { Logger } from '../../platform/log.ts';
import { SMALL_REQUEST_BYTES } from '../sockets.ts';
import {
  decompress,
  type Frame,
  FrameReader,
  frame,
  framedLength,
  PREFIX_BYTES,
  SLICE_BYTES,
} from './framing.ts';
import type { GrpcCall, GrpcMessage, GrpcMethod } from './service.ts';

export interface Route {
  readonly method: GrpcMethod;
  /** Whether the call may hold more than one message. */
  readonly streaming: boolean;
}

/** What the calls of one server share. `GrpcSettings` explains the limits. */
export interface ServerState {
  readonly log: Logger;
  readonly maxMessageBytes: number;
  readonly maxHeldBytes: number;
  readonly messageMs: number;
  readonly stallMs: number;
  /** The calls whose streams are open. */
  readonly calls: Set<Call>;
  /** Bytes of the requests that are being read or answered. */
  heldBytes: number;
}

interface ConnectionState {
  /** Calls whose streams have closed, and whose methods are still at work. */
  abandonedCalls: number;
}

/** Clients drop a call whose trailers are large, and the error with it. */
const MAX_ERROR_CHARACTERS = 1024;
const MAX_TIMER_MS = 2 ** 31 - 1;
const UNIT_MS: Readonly<Record<string, number>> = { H: 3.6e6, M: 6e4, S: 1e3, m: 1, u: 1e-3, n: 1e-6 };

const HEADERS = { ':status': 200, 'content-type': 'application/grpc' };
const WITH_TRAILERS = { waitForTrailers: true, sendDate: false };
const OK = { 'grpc-status': '0' };

/** One call, from its headers to its status. */
export class Call implements GrpcCall {
  readonly route: Route;
  private readonly stream: ServerHttp2Stream;
  private readonly headers: IncomingHttpHeaders;
  private readonly server: ServerState;
  private readonly connection: ConnectionState;
  private readonly reader: FrameReader;
  private readonly cancel = new AbortController();
  private readonly deadline: NodeJS.Timeout | undefined;
  private state: 'reading' | 'answering' | 'ended' | 'closed' = 'reading';
  private requestId: string | undefined;
  private received = 0;
  private unanswered = 0;
  /** This call's part of the server's `heldBytes`. */
  private heldBytes = 0;
  /** Settles once every request so far has been answered. */
  private answered: Promise<void> | undefined;
  /** Settles once every message given to `send` has left. */
  private sent: Promise<void> | undefined;
  /** When the request that is arriving began, and when the write that is pending did. */
  private readingSince: number | undefined;
  private writingSince: number | undefined;
  /** Ends the wait for the pending write, whose own callback may never come once the stream has closed. */
  private afterWrite: (() => void) | undefined;

  constructor(
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    route: Route,
    server: ServerState,
    connection: ConnectionState,
  ) {
    this.stream = stream;
    this.headers = headers;
    this.route = route;
    this.server = server;
    this.connection = connection;
    this.reader = new FrameReader(server.maxMessageBytes);
    const timeoutMs = timeoutMsOf(headers['grpc-timeout']);
    if (timeoutMs <= MAX_TIMER_MS) this.deadline = setTimeout(() => this.cancel.abort(), timeoutMs);
    if (route.streaming) setMaxListeners(0, this.signal);
    stream.on('data', (chunk: Buffer) => this.onData(chunk));
    stream.on('end', () => this.onEnd());
    stream.on('close', () => this.onClose());
  }

  get id(): string {
    this.requestId ??= String(this.headers[REQUEST_ID_HEADER] ?? randomUUID()).slice(0, 128);
    return this.requestId;
  }

  get signal(): AbortSignal {
    return this.cancel.signal;
  }

  /** Resolves once the message has left, so that a caller who does not read is not read either. */
  async send({ body, onSent }: GrpcMessage): Promise<void> {
    if (this.state !== 'ended') {
      this.sent = this.write(body, this.sent);
      await this.sent;
    }
    onSent?.();
  }

  /** Reads no more, answers what has been read, and then ends the call, with `error` if there is one. */
  interrupt(error?: unknown): void {
    if (this.state !== 'reading') return;
    this.state = 'answering';
    void Promise.resolve(this.answered).then(() => this.end(error));
  }

  /** A caller that stops halfway through a request or a reply would otherwise hold its memory for ever. */
  checkTimeLimits(): void {
    const { messageMs, stallMs } = this.server;
    const now = performance.now();
    if (now - (this.writingSince ?? now) > stallMs) {
      this.stream.close(constants.NGHTTP2_CANCEL);
      // The reset cannot leave if the whole connection has stalled.
      this.stream.destroy();
    } else if (now - (this.readingSince ?? now) > messageMs) {
      this.interrupt(new TensorlaneError('timeout', `a message took over ${messageMs / 1000} s to arrive`));
    }
  }

  private get isGone(): boolean {
    return this.stream.closed || this.stream.destroyed;
  }

  private onData(chunk: Buffer): void {
    if (this.state !== 'reading') return;
    try {
      this.hold(chunk.length);
      const requests = this.reader.push(chunk);
      if (requests.length > 0) this.readingSince = undefined;
      if (this.reader.midMessage) this.readingSince ??= performance.now();
      for (const request of requests) {
        if (this.received++ > 0 && !this.route.streaming) return;
        this.answered = this.answer(request, this.answered);
      }
      if (this.unanswered >= LIMITS.unansweredMessages) this.stream.pause();
    } catch (error) {
      this.interrupt(error);
    }
  }

  private onEnd(): void {
    if (this.reader.midMessage || (this.received === 0 && !this.route.streaming))
      this.interrupt(new TensorlaneError('invalid', 'the call ended before its message was whole'));
    else if (this.route.streaming) this.interrupt();
  }

  private onClose(): void {
    this.state = 'closed';
    this.server.calls.delete(this);
    clearTimeout(this.deadline);
    this.afterWrite?.();
    if (this.unanswered === 0) {
      this.release(this.heldBytes);
      return;
    }
    // Aborting costs as much as a small call does, so it is left out where no method is at work.
    this.cancel.abort();
    this.connection.abandonedCalls++;
    void this.answered?.then(() => {
      this.connection.abandonedCalls--;
      this.release(this.heldBytes);
    });
  }

  /** Throws if the server now holds too much. The bytes count until they are released, either way. */
  private hold(bytes: number): void {
    const { server } = this;
    this.heldBytes += bytes;
    server.heldBytes += bytes;
    if (this.heldBytes <= SMALL_REQUEST_BYTES || server.heldBytes <= server.maxHeldBytes) return;
    const limit = server.maxHeldBytes / 2 ** 20;
    throw new TensorlaneError('busy', `the server holds ${limit} MiB of requests already. Try again shortly`);
  }

  private release(bytes: number): void {
    this.heldBytes -= bytes;
    this.server.heldBytes -= bytes;
    if (bytes > SMALL_REQUEST_BYTES) noteGarbage(bytes);
  }

  private async answer({ message, compressed }: Frame, earlier: Promise<void> | undefined): Promise<void> {
    this.unanswered++;
    let heldBytes = PREFIX_BYTES + message.length;
    try {
      let request = message;
      if (compressed) {
        const encoding = String(this.headers['grpc-encoding'] ?? 'identity');
        request = await decompress(message, encoding, this.server.maxMessageBytes);
        heldBytes += request.length;
        this.hold(request.length);
      }
      const reply = await this.route.method(request, this);
      if (earlier !== undefined) await earlier;
      if (this.route.streaming) await this.send(reply);
      else if (this.sent === undefined && framedLength(reply.body) <= SLICE_BYTES) this.endWith(reply);
      else await this.send(reply).then(() => this.end());
    } catch (error) {
      if (kindOf(error) === 'internal' && error !== this.signal.reason) {
        const text = `${this.headers[':path']}: ${messageOf(error)}`;
        this.server.log.error({ requestId: this.id, err: error }, text);
      }
      await earlier;
      await this.end(error);
    }
    this.release(heldBytes);
    if (--this.unanswered === LIMITS.unansweredMessages / 2) this.stream.resume();
  }

  private async write(message: readonly Uint8Array[], earlier: Promise<void> | undefined): Promise<void> {
    await earlier;
    const { stream } = this;
    for (const slice of frame(message)) {
      if (this.isGone) break;
      if (!stream.headersSent) stream.respond(HEADERS, WITH_TRAILERS);
      this.writingSince = performance.now();
      await new Promise<void>((resolve) => {
        this.afterWrite = resolve;
        stream.write(slice, () => resolve());
      });
      this.writingSince = undefined;
    }
  }

  /** Ends a unary call with its small reply, in one write fewer than `send` and `end` take. */
  private endWith({ body, onSent }: GrpcMessage): void {
    if (this.isGone || this.state === 'ended') {
      onSent?.();
      return;
    }
    const [whole] = frame(body);
    this.state = 'ended';
    this.afterWrite = onSent;
    this.stream.respond(HEADERS, WITH_TRAILERS);
    this.sendStatus(OK, whole);
  }

  private async end(error?: unknown): Promise<void> {
    if (this.state === 'ended' || this.state === 'closed') return;
    this.state = 'ended';
    await this.sent;
    if (this.isGone) return;
    if (this.stream.headersSent) this.sendStatus(error === undefined ? OK : statusOf(error));
    else sendOnlyStatus(this.stream, error === undefined ? OK : statusOf(error));
  }

  private sendStatus(status: OutgoingHttpHeaders, lastBytes?: Buffer): void {
    const { stream } = this;
    this.writingSince = performance.now();
    stream.on('wantTrailers', () => {
      stream.sendTrailers(status);
      stopCaller(stream);
    });
    stream.end(lastBytes);
  }
}

/** Ends a call that no method will answer. */
export function refuse(stream: ServerHttp2Stream, error: unknown): void {
  sendOnlyStatus(stream, statusOf(error));
}

function sendOnlyStatus(stream: ServerHttp2Stream, status: OutgoingHttpHeaders): void {
  const headers = { ...HEADERS, 'grpc-accept-encoding': 'identity,gzip,deflate', ...status };
  stream.respond(headers, { endStream: true });
  stopCaller(stream);
}

/** Tells a caller that is still sending to stop, once the status has left on the next turn of the event loop. */
function stopCaller(stream: ServerHttp2Stream): void {
  if (!stream.readableEnded) setImmediate(() => stream.resume().close(constants.NGHTTP2_NO_ERROR));
}

function statusOf(error: unknown): OutgoingHttpHeaders {
  // Going through bytes mends a character that the cut has split.
  const text = Buffer.from(messageOf(error).slice(0, MAX_ERROR_CHARACTERS)).toString();
  return {
    'grpc-status': String(grpcCodeOf(error)),
    'grpc-message': text.replace(/[^ -$&-~]+|^ | $/gu, encodeURIComponent),
  };
}

/** Gives NaN for a header that is missing or malformed. */
function timeoutMsOf(header: string | string[] | undefined): number {
  if (typeof header !== 'string') return Number.NaN;
  return Number.parseInt(header, 10) * Number(UNIT_MS[header.slice(-1)]);
}
