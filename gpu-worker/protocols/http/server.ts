import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { REQUEST_ID_HEADER } from '../../../contracts/headers.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { Service } from '../../service.ts';
import { corsHeaders } from './cors.ts';
import { errorReply, type HttpHandler, type HttpReply } from './exchange.ts';
import { bodyTooLarge } from './handler.ts';

export interface HttpSettings {
  readonly host: string;
  /** 0 takes a free one. */
  readonly port: number;
  readonly corsOrigins: readonly string[];
  /** @default LIMITS.headerSeconds */
  readonly headerSeconds?: number;
  /** @default LIMITS.bodySeconds */
  readonly bodySeconds?: number;
}

export interface HttpServer extends Service {
  readonly url: string;
  readonly port: number;
}

const USABLE_ID = /^[\w.:=+/-]{1,128}$/;
/** A body this small is let in even when the server holds its limit, so that one model cannot shut out the rest. */
const SMALL_BODY_BYTES = 64 * 1024;
const NO_BODY: Buffer = Buffer.alloc(0);

export async function startHttpServer(handle: HttpHandler, settings: HttpSettings): Promise<HttpServer> {
  const listener = new Listener(handle, settings);
  const { server } = listener;
  const { host } = settings;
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
  return { port, url: `http://${isIPv6(host) ? `[${host}]` : host}:${port}`, stop: () => listener.stop() };
}

class Listener {
  readonly server: Server;
  private readonly handle: HttpHandler;
  private readonly corsOrigins: readonly string[];
  private readonly idPrefix = randomUUID().slice(0, 8);
  private requests = 0;
  /** Of the requests that have not been answered. */
  private bodyBytes = 0;
  private stopping = false;

  constructor(handle: HttpHandler, { corsOrigins, headerSeconds, bodySeconds }: HttpSettings) {
    this.handle = handle;
    this.corsOrigins = corsOrigins;
    const timeouts = {
      // Longer than any proxy in front keeps a connection idle, so that it never reuses one as it closes.
      keepAliveTimeout: 75_000,
      headersTimeout: (headerSeconds ?? LIMITS.headerSeconds) * 1000,
      requestTimeout: (bodySeconds ?? LIMITS.bodySeconds) * 1000,
      connectionsCheckingInterval: 1000,
    };
    this.server = createServer(timeouts, (request, response) => this.receive(request, response));
    this.server.on('checkContinue', (request, response) => {
      if (!declaresTooMuch(request)) response.writeContinue();
      this.receive(request, response);
    });
  }

  /** Takes no new connection, and closes each open one after its answer. */
  async stop(): Promise<void> {
    this.stopping = true;
    const sweep = setInterval(() => this.server.closeIdleConnections(), 100);
    await once(this.server.close(), 'close');
    clearInterval(sweep);
  }

  private receive(request: IncomingMessage, response: ServerResponse): void {
    const { url = '/', method = 'GET', headers } = request;
    const given = headers[REQUEST_ID_HEADER];
    const id =
      typeof given === 'string' && USABLE_ID.test(given) ? given : `${this.idPrefix}-${++this.requests}`;
    const send = (reply: HttpReply): void => this.send(request, response, id, reply);
    if (method === 'OPTIONS' || declaresTooMuch(request)) {
      send(method === 'OPTIONS' ? this.preflight(request) : errorReply(bodyTooLarge('body')));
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
      if (length <= SMALL_BODY_BYTES) return;
      if (length <= LIMITS.requestBytes && this.bodyBytes <= LIMITS.heldRequestBytes) return;
      send(errorReply(length > LIMITS.requestBytes ? bodyTooLarge('body') : tooMuchHeld()));
      release();
    });
    request.on('end', () => {
      if (chunks === undefined) return;
      const body = chunks.length > 1 ? Buffer.concat(chunks, length) : (chunks[0] ?? NO_BODY);
      chunks = undefined;
      const mark = url.indexOf('?');
      const path = mark < 0 ? url : url.slice(0, mark);
      const query = mark < 0 ? '' : url.slice(mark + 1);
      const abandoned = (): boolean => request.socket.destroyed;
      void this.handle({
        id,
        method: method === 'HEAD' ? 'GET' : method,
        path,
        query,
        headers,
        body,
        abandoned,
      }).then(send);
    });
  }

  private preflight(request: IncomingMessage): HttpReply {
    if (corsHeaders(request, this.corsOrigins)?.['access-control-allow-origin'])
      return { status: 204, headers: {}, body: [] };
    const origin = quote(request.headers.origin ?? '');
    return errorReply(
      new TensorlaneError(
        'forbidden',
        `Pages from ${origin} may not call this server. Allow them with --cors-origin.`,
      ),
    );
  }

  private send(
    request: IncomingMessage,
    response: ServerResponse,
    id: string,
    { status, headers, body }: HttpReply,
  ): void {
    let length = 0;
    for (const piece of body) length += piece.length;
    const head: string[] = [REQUEST_ID_HEADER, id];
    if (status !== 204) head.push('content-length', String(length));
    for (const name in headers) head.push(name, headers[name] as string);
    if (this.corsOrigins.length > 0)
      head.push(...Object.entries(corsHeaders(request, this.corsOrigins) ?? {}).flat());
    if (this.stopping) head.push('connection', 'close');

    response.writeHead(status, head);
    for (let index = 0; index < body.length - 1; index++) response.write(body[index]);
    response.end(body.at(-1));
  }
}

function declaresTooMuch({ headers }: IncomingMessage): boolean {
  return Number(headers['content-length']) > LIMITS.requestBytes;
}

function tooMuchHeld(): TensorlaneError {
  const limit = LIMITS.heldRequestBytes / 2 ** 20;
  return new TensorlaneError('busy', `The server holds ${limit} MiB of requests already. Try again shortly.`);
}
