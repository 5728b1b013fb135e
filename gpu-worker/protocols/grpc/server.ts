import { once } from 'node:events';
import {
  createSecureServer,
  createServer,
  type Http2Server,
  type IncomingHttpHeaders,
  type ServerHttp2Session,
  type ServerHttp2Stream,
  type ServerOptions,
} from 'node:http2';
import type { AddressInfo, ListenOptions } from 'node:net';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { Service } from '../../service.ts';
import type { Logger } from '../../telemetry/log.ts';
import { Exchange, endWithStatus, failure, type Route } from './exchange.ts';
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
  /** How long `stop` lets calls run before it cuts their connections. @default 25000 */
  readonly drainMs?: number;
}

export interface GrpcServer extends Service {
  /** `host:port`, as a client takes it. */
  readonly address: string;
  readonly port: number;
}

const MiB = 2 ** 20;
// HTTP/2's default window of 64 KiB would make a large tensor wait for an acknowledgement that often.
const CONNECTION_WINDOW_BYTES = 16 * MiB;
const HTTP2_OPTIONS: ServerOptions = {
  settings: { initialWindowSize: 4 * MiB, maxFrameSize: MiB, maxConcurrentStreams: LIMITS.connectionCalls },
  // In MB. Answers that wait to be sent count, and past it Node refuses the connection's new calls.
  maxSessionMemory: 4096,
};

/**
 * Serves `services`, with the standard health and reflection services beside them. It speaks gRPC over
 * `node:http2` itself: grpc-js takes and gives each message as one new buffer, which copies every tensor twice.
 */
export async function startGrpcServer(
  services: readonly GrpcService[],
  settings: GrpcSettings,
): Promise<GrpcServer> {
  const { host, port, log, socketPath, drainMs = 25_000 } = settings;
  let stopping = false;
  const health = healthService(services, { isReady: settings.isReady, isStopping: () => stopping });
  const routes = routesOf([...services, health, ...reflectionServices([...services, health])]);
  const exchangeSettings = {
    log,
    maxMessageBytes: settings.maxMessageBytes ?? LIMITS.requestBytes,
    messageMs: (settings.messageSeconds ?? LIMITS.bodySeconds) * 1000,
    held: { limit: settings.maxHeldBytes ?? LIMITS.heldRequestBytes, total: 0 },
  };
  const sessions = new Set<ServerHttp2Session>();
  const streamingCalls = new Set<Exchange>();

  function onCall(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): void {
    stream.on('error', ignore);
    const path = headers[':path'] ?? '';
    const route = routes.get(path);
    if (!headers['content-type']?.startsWith('application/grpc')) {
      stream.resume().respond({ ':status': 415 }, { endStream: true });
    } else if (route === undefined) {
      endWithStatus(
        stream,
        failure(new TensorlaneError('unsupported', `there is no method ${quote(path, 200)}`)),
      );
    } else {
      const exchange = new Exchange(stream, headers, route, exchangeSettings);
      if (!route.streaming) return;
      streamingCalls.add(exchange);
      stream.on('close', () => streamingCalls.delete(exchange));
    }
  }

  function onSession(session: ServerHttp2Session): void {
    sessions.add(session);
    session.on('close', () => sessions.delete(session)).on('stream', onCall);
    session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
  }

  const servers = [await listen({ host, port }, settings, onSession)];
  const bound = servers[0]?.address() as AddressInfo;

  async function stop(): Promise<void> {
    stopping = true;
    const closed = servers.map((server) => new Promise((resolve) => server.close(resolve)));
    for (const session of sessions) session.close();
    for (const call of streamingCalls)
      call.interrupt(new TensorlaneError('unavailable', 'the server is stopping'));
    const cutOff = setTimeout(() => {
      for (const session of sessions) session.destroy();
    }, drainMs);
    await Promise.all(closed);
    clearTimeout(cutOff);
  }

  try {
    if (socketPath !== undefined) servers.push(await listen({ path: socketPath }, settings, onSession));
  } catch (error) {
    await stop();
    throw error;
  }
  const address = `${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`;
  return { address, port: bound.port, stop };
}

async function listen(
  where: ListenOptions,
  { tls, log }: GrpcSettings,
  onSession: (session: ServerHttp2Session) => void,
): Promise<Http2Server> {
  const server = (
    tls ? createSecureServer({ ...HTTP2_OPTIONS, ...tls }) : createServer(HTTP2_OPTIONS)
  ) as Http2Server;
  server.on('session', onSession);
  server.on('sessionError', (error) => log.debug(`A gRPC connection failed: ${messageOf(error)}`));
  try {
    await once(server.listen(where), 'listening');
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

/** A caller that hangs up is no fault of ours, and `abandoned` tells the work that it has gone. */
function ignore(): void {}
