import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { type AddressInfo, isIPv6, Server as NetServer, type Socket } from 'node:net';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { REQUEST_ID_HEADER } from '../../../contracts/http/headers.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { noteGarbage } from '../../platform/garbage.ts';
import type { Service } from '../../platform/service.ts';
import { drainSockets, endAndLinger } from '../linger.ts';
import { piecesThen } from '../pieces.ts';
import { SMALL_REQUEST_BYTES } from '../small-request.ts';
import { corsHeaders } from './cors.ts';
import { errorReply, type HttpHandler, type HttpReply } from './exchange.ts';
import { bodyTooLarge } from './handler.ts';
import { type RequestHead, splitTarget } from './plain-head.ts';
import {
  type ConnectionOwner,
  onceSent,
  QuickConnection,
  signalOf,
  type WireReply,
} from './quick-connection.ts';

export interface HttpSettings {
  readonly host: string;
  /** 0 takes a free one. */
  readonly port: number;
  readonly corsOrigins: readonly string[];
  /** @default LIMITS.headerSeconds */
  readonly headerSeconds?: number;
  /** @default LIMITS.bodySeconds */
  readonly bodySeconds?: number;
  /** How long `stop` lets requests run before it cuts their connections. @default 25000 */
  readonly drainMs?: number;
}

export interface HttpServer extends Service {
  readonly url: string;
  readonly port: number;
}

const USABLE_ID = /^[\w.:=+/-]{1,128}$/;
/** Longer than any proxy in front keeps a connection idle, so that it never reuses one as it closes. */
const IDLE_MS = 75_000;
/** A quick connection holds a body's whole length before it has come. So it gets a share of the limit, no more. */
const QUICK_BYTES = { each: 16 * 2 ** 20, all: LIMITS.heldRequestBytes / 4 } as const;
const SWEEP_MS = 1000;
const NO_BODY: Buffer = Buffer.alloc(0);

export async function startHttpServer(handle: HttpHandler, settings: HttpSettings): Promise<HttpServer> {
  const listener = new Listener(handle, settings);
  const { server } = listener;
  const { host, drainMs = 25_000 } = settings;
  try {
    await once(server.listen({ host, port: settings.port, backlog: 4096 }), 'listening');
  } catch (cause) {
    const taken = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
    const problem = taken ? 'another program has it' : messageOf(cause);
    throw new TensorlaneError(
      'precondition',
      `Cannot listen on ${host} port ${settings.port}: ${problem}. Choose another with --port.`,
    );
  }
  const { port } = server.address() as AddressInfo;
  return {
    port,
    url: `http://${isIPv6(host) ? `[${host}]` : host}:${port}`,
    stop: () => listener.stop(drainMs),
  };
}

class Listener implements ConnectionOwner {
  readonly server: Server;
  private readonly serveWithNode: (socket: Socket) => void;
  private readonly handle: HttpHandler;
  private readonly corsOrigins: readonly string[];
  private readonly quickConnections = new Set<QuickConnection>();
  /** Those that `node:http` serves, each with the answer to its latest request, once it has had one. */
  private readonly nodeConnections = new Map<Socket, ServerResponse | undefined>();
  private readonly idPrefix = randomUUID().slice(0, 8);
  private readonly sweep: NodeJS.Timeout;
  private date = new Date().toUTCString();
  private requests = 0;
  /** Of the requests that have not been answered, but for small ones on quick connections. */
  private bodyBytes = 0;
  private stopping = false;

  constructor(handle: HttpHandler, { corsOrigins, headerSeconds, bodySeconds }: HttpSettings) {
    this.handle = handle;
    this.corsOrigins = corsOrigins;
    const timeouts = {
      keepAliveTimeout: IDLE_MS,
      headersTimeout: (headerSeconds ?? LIMITS.headerSeconds) * 1000,
      requestTimeout: (bodySeconds ?? LIMITS.bodySeconds) * 1000,
      connectionsCheckingInterval: SWEEP_MS,
    };
    const server = createServer(timeouts, (request, response) => this.receive(request, response));
    server.on('checkContinue', (request, response) => {
      if (!declaresTooMuch(request)) response.writeContinue();
      this.receive(request, response);
    });
    this.server = server;

    // Every connection starts as a quick one.
    const [serveWithNode] = server.listeners('connection') as [(socket: Socket) => void];
    this.serveWithNode = serveWithNode.bind(server);
    server.off('connection', serveWithNode);
    server.on('connection', (socket) => this.quickConnections.add(new QuickConnection(socket, this)));
    this.sweep = setInterval(() => {
      this.date = new Date().toUTCString();
      for (const connection of this.quickConnections) connection.check(IDLE_MS);
    }, SWEEP_MS).unref();
  }

  /** Takes no new connection, and closes each open one after its answer. */
  async stop(drainMs: number): Promise<void> {
    const { server, quickConnections, nodeConnections } = this;
    this.stopping = true;
    clearInterval(this.sweep);
    // The `close` of `node:http` destroys a connection as idle once its answer is written, however little has left.
    const closed = once(NetServer.prototype.close.call(server), 'close');
    await drainSockets(closed, drainMs, () => {
      for (const connection of quickConnections) connection.check(0);
      for (const [socket, response] of nodeConnections) if (response?.writableFinished) endAndLinger(socket);
      const sockets = [...Array.from(quickConnections, ({ socket }) => socket), ...nodeConnections.keys()];
      return sockets.map((socket) => [socket, socket.writableFinished]);
    });
    server.close();
  }

  handOver(socket: Socket): void {
    this.nodeConnections.set(socket, undefined);
    socket.once('close', () => this.nodeConnections.delete(socket));
    // `node:http` calls this after an answer that says `connection: close`.
    socket.destroySoon = () => endAndLinger(socket);
    this.serveWithNode(socket);
  }

  forget(connection: QuickConnection): void {
    this.quickConnections.delete(connection);
  }

  hold(bytes: number): boolean {
    const fits = bytes <= QUICK_BYTES.each && this.bodyBytes + bytes <= QUICK_BYTES.all;
    if (fits) this.bodyBytes += bytes;
    return fits;
  }

  release(bytes: number): void {
    this.bodyBytes -= bytes;
    noteGarbage(bytes);
  }

  answer(head: RequestHead, body: Buffer, signal: AbortSignal, send: (reply: WireReply) => void): void {
    const { url, method, headers } = head;
    const id = this.idOf(head);
    const { path, query } = splitTarget(url);
    void this.handle({
      id,
      method: method === 'HEAD' ? 'GET' : method,
      path,
      query,
      headers,
      body,
      signal,
    }).then((reply) => send(this.toWire(head, id, reply)));
  }

  /** A request that comes through `node:http`. */
  private receive(request: IncomingMessage, response: ServerResponse): void {
    const { url = '/', method = 'GET', headers, socket } = request;
    // A request that crossed our close could not be answered, so it must not run.
    if (!socket.writable) {
      request.resume();
      return;
    }
    this.nodeConnections.set(socket, response);
    const head: RequestHead = { url, method, headers };
    const send = ({ status, fields, body }: WireReply): void => {
      response.writeHead(status, fields as string[]);
      for (let index = 0; index < body.length - 1; index++) response.write(body[index]);
      response.end(body.at(-1), onceSent(socket, body));
    };
    const sendAtOnce = (reply: HttpReply): void => send(this.toWire(head, this.idOf(head), reply));
    if (method === 'OPTIONS' || declaresTooMuch(request)) {
      sendAtOnce(method === 'OPTIONS' ? this.preflight(head) : errorReply(bodyTooLarge('body')));
      return;
    }

    let chunks: Buffer[] | undefined = [];
    let length = 0;
    const release = (): void => {
      this.bodyBytes -= length;
      length = 0;
      chunks = undefined;
    };
    response.on('close', release);
    // After a refusal the rest is read and dropped. Closing early would lose the caller our answer.
    request.on('data', (chunk: Buffer) => {
      if (chunks === undefined) return;
      chunks.push(chunk);
      length += chunk.length;
      this.bodyBytes += chunk.length;
      if (length <= SMALL_REQUEST_BYTES) return;
      if (length <= LIMITS.requestBytes && this.bodyBytes <= LIMITS.heldRequestBytes) return;
      sendAtOnce(errorReply(length > LIMITS.requestBytes ? bodyTooLarge('body') : tooMuchHeld()));
      release();
    });
    request.on('end', () => {
      if (chunks === undefined) return;
      const body = chunks.length > 1 ? Buffer.concat(chunks, length) : (chunks[0] ?? NO_BODY);
      chunks = undefined;
      noteGarbage(body.length);
      this.answer(head, body, signalOf(socket), send);
    });
  }

  private idOf({ headers }: RequestHead): string {
    const given = headers[REQUEST_ID_HEADER];
    return typeof given === 'string' && USABLE_ID.test(given) ? given : `${this.idPrefix}-${++this.requests}`;
  }

  private preflight(head: RequestHead): HttpReply {
    if (corsHeaders(head, this.corsOrigins)?.['access-control-allow-origin']) {
      return { status: 204, headers: {}, body: [] };
    }
    const origin = quote(head.headers.origin ?? '');
    return errorReply(
      new TensorlaneError(
        'forbidden',
        `Pages from ${origin} may not call this server. Allow them with --cors-origin.`,
      ),
    );
  }

  private toWire(
    head: RequestHead,
    id: string,
    { status, headers, body: given, onSent }: HttpReply,
  ): WireReply {
    const body = piecesThen(given as Uint8Array[], onSent);
    let length = 0;
    for (const piece of body) length += piece.length;
    const fields: string[] = ['date', this.date, REQUEST_ID_HEADER, id];
    if (status !== 204) fields.push('content-length', String(length));
    for (const name in headers) fields.push(name, headers[name] as string);
    if (this.corsOrigins.length > 0)
      fields.push(...Object.entries(corsHeaders(head, this.corsOrigins) ?? {}).flat());
    if (this.stopping) fields.push('connection', 'close');
    return { status, fields, body };
  }
}

function declaresTooMuch({ headers }: IncomingMessage): boolean {
  return Number(headers['content-length']) > LIMITS.requestBytes;
}

function tooMuchHeld(): TensorlaneError {
  const limit = LIMITS.heldRequestBytes / 2 ** 20;
  return new TensorlaneError('busy', `The server holds ${limit} MiB of requests already. Try again shortly.`);
}
