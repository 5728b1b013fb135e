import { randomUUID } from 'node:crypto';
import {
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import { grpcCodeOf, kindOf, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { REQUEST_ID_HEADER } from '../../../contracts/headers.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { Logger } from '../../telemetry/log.ts';
import { Allowance, type HeldBytes } from './allowance.ts';
import { decompress, type Frame, FrameReader, frame, PREFIX_BYTES } from './framing.ts';
import type { GrpcCall, GrpcMessage, GrpcMethod } from './service.ts';

export interface Route {
  readonly method: GrpcMethod;
  /** Whether the call may hold more than one message. */
  readonly streaming: boolean;
}

export interface ExchangeSettings {
  readonly maxMessageBytes: number;
  readonly messageMs: number;
  readonly held: HeldBytes;
  readonly log: Logger;
}

/** Clients drop a call whose trailers are large, and the error with it. */
const MAX_ERROR_CHARACTERS = 1024;

const HEADERS = { ':status': 200, 'content-type': 'application/grpc' };
const OK = { 'grpc-status': '0' };
const WITH_TRAILERS = { waitForTrailers: true };
const UNIT_MS: Readonly<Record<string, number>> = { H: 3.6e6, M: 6e4, S: 1e3, m: 1, u: 1e-3, n: 1e-6 };

/** One call, from its headers to its status. */
export class Exchange implements GrpcCall {
  readonly headers: IncomingHttpHeaders;
  readonly #stream: ServerHttp2Stream;
  readonly #route: Route;
  readonly #settings: ExchangeSettings;
  readonly #reader: FrameReader;
  readonly #allowance: Allowance;
  readonly #deadline: number;
  /** Runs while a message has begun and not ended. */
  #unfinished: NodeJS.Timeout | undefined;
  /** Settles once every message so far has been answered. */
  #answered: Promise<void> | undefined;
  #received = 0;
  #unanswered = 0;
  #readingEnded = false;
  #ended = false;
  #id: string | undefined;

  constructor(
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    route: Route,
    settings: ExchangeSettings,
  ) {
    this.headers = headers;
    this.#stream = stream;
    this.#route = route;
    this.#settings = settings;
    this.#reader = new FrameReader(settings.maxMessageBytes);
    this.#allowance = new Allowance(settings.held);
    this.#deadline = deadlineOf(headers['grpc-timeout']);
    stream.on('data', (chunk: Buffer) => this.#read(chunk));
    stream.on('end', () => this.#endOfRequests());
    stream.on('close', () => {
      clearTimeout(this.#unfinished);
      this.#allowance.close();
    });
  }

  get id(): string {
    this.#id ??= String(this.headers[REQUEST_ID_HEADER] ?? randomUUID()).slice(0, 128);
    return this.#id;
  }

  readonly abandoned = (): boolean => this.#gone || performance.now() > this.#deadline;

  /** Reads no more, answers what has been read, and then ends the call with `error`. */
  interrupt(error: unknown): void {
    if (this.#readingEnded) return;
    this.#readingEnded = true;
    void (this.#answered ?? Promise.resolve()).then(() => this.#end(failure(error)));
  }

  get #gone(): boolean {
    return this.#ended || this.#stream.closed || this.#stream.destroyed;
  }

  #read(chunk: Buffer): void {
    if (this.#readingEnded) return;
    try {
      this.#allowance.take(chunk.length);
      const requests = this.#reader.push(chunk);
      this.#timeMessage(requests.length > 0);
      for (const request of requests) {
        if (this.#received++ > 0 && !this.#route.streaming) return;
        this.#answered = this.#answer(request, this.#answered);
      }
      if (this.#unanswered >= LIMITS.unansweredMessages) this.#stream.pause();
    } catch (error) {
      this.interrupt(error);
    }
  }

  /** A caller that stops halfway would otherwise keep its bytes from the others for ever. */
  #timeMessage(lastEnded: boolean): void {
    if (lastEnded) {
      clearTimeout(this.#unfinished);
      this.#unfinished = undefined;
    }
    if (!this.#reader.midMessage) return;
    const { messageMs } = this.#settings;
    this.#unfinished ??= setTimeout(() => {
      this.interrupt(new TensorlaneError('timeout', `a message took over ${messageMs / 1000} s to arrive`));
    }, messageMs);
  }

  #endOfRequests(): void {
    if (this.#reader.midMessage || (this.#received === 0 && !this.#route.streaming)) {
      this.interrupt(new TensorlaneError('invalid', 'the call ended before its message was whole'));
    } else if (this.#route.streaming && !this.#readingEnded) {
      this.#readingEnded = true;
      void (this.#answered ?? Promise.resolve()).then(() => this.#end(OK));
    }
  }

  async #answer({ message, compressed }: Frame, earlier: Promise<void> | undefined): Promise<void> {
    this.#unanswered++;
    let heldBytes = PREFIX_BYTES + message.length;
    try {
      let request = message;
      if (compressed) {
        const encoding = String(this.headers['grpc-encoding'] ?? 'identity');
        request = await decompress(message, encoding, this.#settings.maxMessageBytes);
        heldBytes += request.length;
        this.#allowance.take(request.length);
      }
      const reply = await this.#route.method(request, this);
      if (earlier !== undefined) await earlier;
      if (this.#route.streaming) await this.send(reply);
      else this.#end(OK, reply);
    } catch (error) {
      if (kindOf(error) === 'internal') {
        this.#settings.log.error(
          { requestId: this.id, err: error },
          `${this.headers[':path']}: ${messageOf(error)}`,
        );
      }
      await earlier;
      this.#end(failure(error));
    }
    this.#allowance.giveBack(heldBytes);
    if (--this.#unanswered === LIMITS.unansweredMessages / 2) this.#stream.resume();
  }

  /** Resolves once the message has left, so that a caller who does not read is not read either. */
  async send(message: GrpcMessage): Promise<void> {
    if (this.#gone) return;
    const stream = this.#stream;
    if (!stream.headersSent) stream.respond(HEADERS, WITH_TRAILERS);
    const pieces = frame(message);
    const last = pieces.pop();
    for (const piece of pieces) stream.write(piece);
    await new Promise((resolve) => stream.write(last, resolve));
  }

  #end(status: OutgoingHttpHeaders, message?: GrpcMessage): void {
    if (this.#gone) return;
    this.#ended = true;
    this.#readingEnded = true;
    const stream = this.#stream;
    if (!stream.headersSent) {
      if (message === undefined) {
        endWithStatus(stream, status);
        return;
      }
      stream.respond(HEADERS, WITH_TRAILERS);
    }
    stream.on('wantTrailers', () => {
      stream.sendTrailers(status);
      // Trailers leave on the next turn of the loop. The caller of a stream may still be sending then.
      if (!stream.readableEnded) setImmediate(stopCaller, stream);
    });
    const pieces = message === undefined ? [] : frame(message);
    const last = pieces.pop();
    for (const piece of pieces) stream.write(piece);
    stream.end(last);
  }
}

/** Ends a call that has had no answer. */
export function endWithStatus(stream: ServerHttp2Stream, status: OutgoingHttpHeaders): void {
  if (stream.closed || stream.destroyed) return;
  stream.respond(
    { ...HEADERS, 'grpc-accept-encoding': 'identity,gzip,deflate', ...status },
    { endStream: true },
  );
  if (!stream.readableEnded) setImmediate(stopCaller, stream);
}

function stopCaller(stream: ServerHttp2Stream): void {
  stream.resume().close(constants.NGHTTP2_NO_ERROR);
}

export function failure(error: unknown): OutgoingHttpHeaders {
  // Going through bytes mends a character that the cut has split.
  const text = Buffer.from(messageOf(error).slice(0, MAX_ERROR_CHARACTERS)).toString();
  return {
    'grpc-status': String(grpcCodeOf(error)),
    'grpc-message': text.replace(/[^ -$&-~]+|^ | $/gu, encodeURIComponent),
  };
}

function deadlineOf(timeout: string | string[] | undefined): number {
  if (typeof timeout !== 'string') return Number.POSITIVE_INFINITY;
  // A malformed timeout gives NaN, which no time is past.
  return performance.now() + Number.parseInt(timeout, 10) * Number(UNIT_MS[timeout.slice(-1)]);
}
