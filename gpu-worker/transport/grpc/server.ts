import { once } from 'node:events';
import { constants, performServerHandshake, type ServerHttp2Session } from 'node:http2';
import { type AddressInfo, createServer, type ListenOptions, type Server, type Socket } from 'node:net';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { Logger } from '../../platform/log.ts';
import type { Service } from '../../platform/service.ts';
import { drainSockets, endAndLinger, STALL_SECONDS } from '../sockets.ts';
import { Call, type Route, refuse, type ServerState } from './call.ts';
import { healthService } from './health.ts';
import { reflectionServices } from './reflection.ts';
import type { GrpcService } from './service.ts';

export interface GrpcSettings {
  readonly host: string;
  /** 0 takes a free one. */
  readonly port: number;
  readonly log: Logger;
  /** What the health service reports. */
  readonly isReady: () => boolean;
  /** A Unix socket to listen on as well. */
  readonly socketPath?: string;
  /** PEM texts. With `requestCert`, callers need a certificate that `ca` has signed. */
  readonly tls?: {
    readonly key: string;
    readonly cert: string;
    readonly ca?: string;
    readonly requestCert?: boolean;
  };
  /** A message, as sent and again after decompression. @default LIMITS.requestBytes */
  readonly maxMessageBytes?: number;
  /** All the messages that are being read or answered, together. @default LIMITS.heldRequestBytes */
  readonly maxHeldBytes?: number;
  /** Time to send one message, from its first byte. @default LIMITS.bodySeconds */
  readonly messageSeconds?: number;
  /** How long a caller may take none of its reply. @default STALL_SECONDS */
  readonly stallSeconds?: number;
  /** How often a connection is pinged. One that stays silent until the next ping is closed. @default 60 */
  readonly pingSeconds?: number;
  /** How long `stop` lets calls run before it cuts their connections. @default 25000 */
  readonly drainMs?: number;
}

export interface GrpcServer extends Service {
  /** `host:port`, as a client takes it. */
  readonly address: string;
  readonly port: number;
}

const MiB = 2 ** 20;
const SWEEP_MS = 1000;
// HTTP/2's default window of 64 KiB would make a large tensor wait for an acknowledgement that often.
const WINDOW_BYTES = { stream: 4 * MiB, connection: 16 * MiB } as const;

const HTTP2_OPTIONS = {
  settings: {
    initialWindowSize: WINDOW_BYTES.stream,
    maxFrameSize: MiB,
    maxConcurrentStreams: LIMITS.connectionCalls,
    maxHeaderListSize: LIMITS.metadataBytes,
  },
  // HTTP/2 counts 32 bytes for each header, so this leaves the size as the only limit.
  maxHeaderListPairs: LIMITS.metadataBytes / 32,
  // In MB. Replies that wait to be sent count, and past it Node refuses the connection's new calls.
  maxSessionMemory: 4096,
  // Every deadline that passes resets a stream, and by default 33 resets a second end the connection.
  streamResetBurst: 100_000,
  streamResetRate: 100_000,
};

const HTTP1_REQUEST = /^(GET|HEAD|POST) /;
const HTTP1_REFUSAL =
  'HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\n' +
  'this port speaks gRPC, over HTTP/2. REST has a port of its own\n';

/**
 * Serves `services`, with the standard health and reflection services beside them. It speaks gRPC over `node:http2`
 * itself: grpc-js holds each message whole, so it can neither limit the bytes in hand nor say when a reply has left.
 */
export async function startGrpcServer(
  services: readonly GrpcService[],
  settings: GrpcSettings,
): Promise<GrpcServer> {
  const { host, port, log, socketPath, pingSeconds = 60, drainMs = 25_000 } = settings;
  let stopping = false;
  const health = healthService(services, { isReady: settings.isReady, isStopping: () => stopping });
  const routes = routesOf([...services, health, ...reflectionServices([...services, health])]);
  const state: ServerState = {
    log,
    maxMessageBytes: settings.maxMessageBytes ?? LIMITS.requestBytes,
    maxHeldBytes: settings.maxHeldBytes ?? LIMITS.heldRequestBytes,
    messageMs: (settings.messageSeconds ?? LIMITS.bodySeconds) * 1000,
    stallMs: (settings.stallSeconds ?? STALL_SECONDS) * 1000,
    calls: new Set(),
    heldBytes: 0,
  };
  /** A connection has no session until its first bytes have come. */
  const connections = new Map<Socket, ServerHttp2Session | undefined>();
  const logFailure = (error: Error): void => log.debug(`A gRPC connection failed: ${error.message}`);

  function onSocket(socket: Socket): void {
    connections.set(socket, undefined);
    socket.on('error', logFailure).on('close', () => connections.delete(socket));
    socket.once('readable', () => {
      const first: Buffer | null = socket.read();
      if (first === null || stopping) socket.destroy();
      else if (HTTP1_REQUEST.test(first.toString('latin1', 0, 5))) {
        socket.write(HTTP1_REFUSAL);
        endAndLinger(socket);
      } else {
        socket.unshift(first);
        const session = startSession(socket, routes, state).on('error', logFailure);
        connections.set(socket, session);
        closeWhenSilent(socket, session, pingSeconds * 1000);
      }
    });
  }

  const servers = [await listen({ host, port }, settings, onSocket)];
  const bound = servers[0]?.address() as AddressInfo;
  const sweep = setInterval(() => {
    for (const call of state.calls) call.checkTimeLimits();
  }, SWEEP_MS).unref();

  async function stop(): Promise<void> {
    stopping = true;
    const closed = servers.map((server) => new Promise((resolve) => server.close(resolve)));
    for (const [socket, session] of connections) {
      // A connection that has carried no call has no reply to lose.
      if (session?.state.lastProcStreamID) session.close();
      else if (session === undefined) socket.destroy();
      else session.destroy();
    }
    const error = new TensorlaneError('unavailable', 'the server is stopping');
    for (const call of state.calls) if (call.route.streaming) call.interrupt(error);
    await drainSockets(Promise.all(closed), drainMs, () => connections.keys());
    clearInterval(sweep);
  }

  try {
    if (socketPath !== undefined) servers.push(await listen({ path: socketPath }, settings, onSocket));
  } catch (error) {
    await stop();
    throw error;
  }
  const address = `${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`;
  return { address, port: bound.port, stop };
}

function startSession(socket: Socket, routes: Map<string, Route>, state: ServerState): ServerHttp2Session {
  const session = performServerHandshake(socket, HTTP2_OPTIONS);
  const connection = { abandonedCalls: 0 };
  session.setLocalWindowSize(WINDOW_BYTES.connection);
  return session.on('stream', (stream, headers) => {
    // A stream that fails also closes, which is all that its call needs to know.
    stream.on('error', () => {});
    if (stream.closed || stream.destroyed) return;
    const path = headers[':path'] ?? '';
    const route = routes.get(path);
    // Otherwise a peer could start work without bound, by resetting each stream as it opens it.
    if (connection.abandonedCalls >= LIMITS.connectionCalls) stream.close(constants.NGHTTP2_REFUSED_STREAM);
    else if (!headers['content-type']?.startsWith('application/grpc'))
      stream.resume().respond({ ':status': 415 }, { endStream: true });
    else if (route !== undefined) state.calls.add(new Call(stream, headers, route, state, connection));
    else refuse(stream, new TensorlaneError('unsupported', `there is no method ${quote(path, 200)}`));
  });
}

/** After some breaches of the protocol `node:http2` stops reading for good, and never closes the socket. */
function closeWhenSilent(socket: Socket, session: ServerHttp2Session, pingMs: number): void {
  let bytesRead = 0;
  const timer = setInterval(() => {
    // A session that is finishing its last calls sends no pings.
    if (session.closed && !session.destroyed) return;
    if (socket.bytesRead === bytesRead) socket.destroy();
    else if (!session.destroyed) session.ping(() => {});
    bytesRead = socket.bytesRead;
  }, pingMs).unref();
  socket.once('close', () => clearInterval(timer));
}

async function listen(
  where: ListenOptions,
  { tls, log }: GrpcSettings,
  onSocket: (socket: Socket) => void,
): Promise<Server> {
  const server = tls
    ? (await import('node:tls'))
        .createServer({ ...tls, noDelay: true, ALPNProtocols: ['h2'] }, onSocket)
        .on('tlsClientError', (error) => log.debug(`A gRPC connection failed: ${messageOf(error)}`))
    : createServer({ noDelay: true }, onSocket);
  try {
    await once(server.listen({ ...where, backlog: 4096 }), 'listening');
  } catch (cause) {
    const place = where.path ?? `${where.host}:${where.port}`;
    const inUse = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
    const reason = inUse
      ? `it is in use${where.path ? '' : '. Choose another with --grpc-port'}`
      : messageOf(cause);
    throw new TensorlaneError('unavailable', `gRPC cannot listen on ${place}: ${reason}`, { cause });
  }
  return server.on('error', (error) => log.error(`gRPC could not accept a connection: ${messageOf(error)}`));
}

function routesOf(services: readonly GrpcService[]): Map<string, Route> {
  const routes = new Map<string, Route>();
  for (const { definition, methods } of services) {
    for (const [name, method] of Object.entries(methods)) {
      const streaming = definition.methods[name]?.responseStream === true;
      routes.set(`/${definition.fullName.slice(1)}/${name}`, { method, streaming });
    }
  }
  return routes;
}
