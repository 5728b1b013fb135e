import { randomUUID } from 'node:crypto';
import { grpcCodeOf, kindOf, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { REQUEST_ID_HEADER } from '../../../contracts/http/headers.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { noteGarbage } from '../../platform/garbage.ts';
import type { Logger } from '../../platform/log.ts';
import { encodeHeaders, type HeaderFields } from '../http2/hpack.ts';
import type { Stream, StreamListener } from '../http2/stream.ts';
import { SMALL_REQUEST_BYTES } from '../small-request.ts';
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
  /** Those that are open now. */
  readonly streamingCalls: Set<Exchange>;
}

/** Clients drop a call whose trailers are large, and the error with it. */
const MAX_ERROR_CHARACTERS = 1024;

const HEADERS = { ':status': '200', 'content-type': 'application/grpc' };
const RESPONSE = encodeHeaders(HEADERS);
const OK = encodeHeaders({ 'grpc-status': '0' });
const UNIT_MS: Readonly<Record<string, number>> = { H: 3.6e6, M: 6e4, S: 1e3, m: 1, u: 1e-3, n: 1e-6 };

/** One call, from its headers to its status. */
export class Exchange implements GrpcCall, StreamListener {
  readonly #stream: Stream;
  readonly #headers: HeaderFields;
  readonly #route: Route;
  readonly #settings: ExchangeSettings;
  readonly #reader: FrameReader;
  readonly #allowance: Allowance;
  /** What has come while too many messages await their answers. */
  readonly #unread: Buffer[] = [];
  /** Runs while a message has begun and not ended. */
  #unfinished: NodeJS.Timeout | undefined;
  /** Settles once every message so far has been answered. */
  #answered: Promise<void> | undefined;
  #received = 0;
  #unanswered = 0;
  #readingEnded = false;
  #responded = false;
  #ended = false;
  #id: string | undefined;

  constructor(stream: Stream, headers: HeaderFields, route: Route, settings: ExchangeSettings) {
    this.#stream = stream;
    this.#headers = headers;
    this.#route = route;
    this.#settings = settings;
    this.#reader = new FrameReader(settings.maxMessageBytes);
    this.#allowance = new Allowance(settings.held);
    const waitMs = deadlineOf(headers.get('grpc-timeout')) - performance.now();
    if (waitMs < 2 ** 31) setTimeout(() => this.#cancel.abort(), waitMs).unref();
    if (route.streaming) settings.streamingCalls.add(this);
  }

  get id(): string {
    this.#id ??= (this.#headers.get(REQUEST_ID_HEADER) ?? randomUUID()).slice(0, 128);
    return this.#id;
  }

  readonly #cancel = new AbortController();
  readonly signal: AbortSignal = this.#cancel.signal;

  onData(chunk: Buffer): void {
    if (this.#readingEnded) return;
    this.#unread.push(chunk);
    this.#read(chunk.length);
  }

  onEnd(): void {
    this.#read(0);
  }

  onClose(): Promise<void> | undefined {
    const working = !this.#ended && this.#unanswered > 0;
    this.#ended = this.#readingEnded = true;
    this.#cancel.abort();
    clearTimeout(this.#unfinished);
    if (this.#route.streaming) this.#settings.streamingCalls.delete(this);
    if (working) return this.#answered?.then(() => this.#allowance.close());
    this.#allowance.close();
    return undefined;
  }

  /** Reads no more, answers what has been read, and then ends the call with `error`. */
  interrupt(error: unknown): void {
    if (this.#readingEnded) return;
    this.#readingEnded = true;
    void (this.#answered ?? Promise.resolve()).then(() => this.#fail(error));
  }

  #read(newBytes: number): void {
    if (this.#readingEnded) return;
    try {
      if (newBytes > 0) this.#allowance.take(newBytes);
      while (this.#unread.length > 0 && this.#unanswered < LIMITS.unansweredMessages) {
        const chunk = this.#unread.shift() as Buffer;
        this.#stream.consumed(chunk.length);
        const requests = this.#reader.push(chunk);
        this.#timeMessage(requests.length > 0);
        for (const request of requests) {
          if (this.#received++ > 0 && !this.#route.streaming) return;
          this.#answered = this.#answer(request, this.#answered);
          if (this.#readingEnded) return;
        }
      }
      if (this.#unread.length === 0 && this.#stream.received) this.#endOfRequests();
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
      void (this.#answered ?? Promise.resolve()).then(() => this.#succeed());
    }
  }

  async #answer({ message, compressed }: Frame, earlier: Promise<void> | undefined): Promise<void> {
    this.#unanswered++;
    let heldBytes = PREFIX_BYTES + message.length;
    try {
      let request = message;
      if (compressed) {
        const encoding = this.#headers.get('grpc-encoding') ?? 'identity';
        request = await decompress(message, encoding, this.#settings.maxMessageBytes);
        heldBytes += request.length;
        this.#allowance.take(request.length);
      }
      const reply = await this.#route.method(request, this);
      if (earlier !== undefined) await earlier;
      if (this.#route.streaming) await this.send(reply);
      else this.#succeed(reply);
    } catch (error) {
      if (kindOf(error) === 'internal') {
        this.#settings.log.error(
          { requestId: this.id, err: error },
          `${this.#headers.get(':path')}: ${messageOf(error)}`,
        );
      }
      await earlier;
      this.#fail(error);
    }
    this.#allowance.giveBack(heldBytes);
    if (heldBytes > SMALL_REQUEST_BYTES) noteGarbage(heldBytes);
    if (--this.#unanswered === LIMITS.unansweredMessages / 2) this.#read(0);
  }

  /** Resolves once the message has left, so that a caller who does not read is not read either. */
  async send(message: GrpcMessage): Promise<void> {
    if (this.#ended) return;
    this.#respond();
    await new Promise<void>((resolve) => this.#stream.write(frame(message), resolve));
    message.onSent?.();
  }

  #respond(): void {
    if (!this.#responded) this.#stream.respond(RESPONSE);
    this.#responded = true;
  }

  #succeed(message?: GrpcMessage): void {
    if (this.#ended) return;
    this.#ended = this.#readingEnded = true;
    this.#cancel.abort();
    this.#respond();
    if (message !== undefined) this.#stream.write(frame(message), message.onSent);
    this.#stream.end(OK);
  }

  #fail(error: unknown): void {
    if (this.#ended) return;
    this.#ended = this.#readingEnded = true;
    this.#cancel.abort();
    if (this.#responded) this.#stream.end(encodeHeaders(statusOf(error)));
    else refuse(this.#stream, error);
  }
}

/** Ends a call that has had no answer. */
export function refuse(stream: Stream, error: unknown): void {
  stream.end(
    encodeHeaders({ ...HEADERS, 'grpc-accept-encoding': 'identity,gzip,deflate', ...statusOf(error) }),
  );
}

function statusOf(error: unknown): Record<string, string> {
  // Going through bytes mends a character that the cut has split.
  const text = Buffer.from(messageOf(error).slice(0, MAX_ERROR_CHARACTERS)).toString();
  return {
    'grpc-status': String(grpcCodeOf(error)),
    'grpc-message': text.replace(/[^ -$&-~]+|^ | $/gu, encodeURIComponent),
  };
}

function deadlineOf(timeout: string | undefined): number {
  if (timeout === undefined) return Number.POSITIVE_INFINITY;
  // A malformed timeout gives NaN, which no time is past.
  return performance.now() + Number.parseInt(timeout, 10) * Number(UNIT_MS[timeout.slice(-1)]);
}
