import { once } from 'node:events';
import { type AddressInfo, createServer, type ListenOptions, type Server, type Socket } from 'node:net';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { Logger } from '../../platform/log.ts';
import type { Service } from '../../platform/service.ts';
import { Http2Connection } from '../http2/connection.ts';
import { ConnectionError } from '../http2/frames.ts';
import { encodeHeaders, type HeaderFields } from '../http2/hpack.ts';
import type { Stream } from '../http2/stream.ts';
import { cutIfStalled, drainSockets } from '../sockets.ts';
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
  /** How long a caller may take none of its reply. @default LIMITS.stallSeconds */
  readonly stallSeconds?: number;
  /** How long `stop` lets calls run before it cuts their connections. @default 25000 */
  readonly drainMs?: number;
}

export interface GrpcServer extends Service {
  /** `host:port`, as a client takes it. */
  readonly address: string;
  readonly port: number;
}

const SWEEP_MS = 1000;
const NOT_GRPC = encodeHeaders({ ':status': '415' });

/**
 * Serves `services`, with the standard health and reflection services beside them. It speaks gRPC
 * itself: grpc-js holds each message whole, so it can neither limit the bytes in hand nor say when a reply has left.
 */
export async function startGrpcServer(
  services: readonly GrpcService[],
  settings: GrpcSettings,
): Promise<GrpcServer> {
  const { host, port, log, socketPath, drainMs = 25_000 } = settings;
  let stopping = false;
  const health = healthService(services, { isReady: settings.isReady, isStopping: () => stopping });
  const routes = routesOf([...services, health, ...reflectionServices([...services, health])]);
  const state: ServerState = {
    log,
    maxMessageBytes: settings.maxMessageBytes ?? LIMITS.requestBytes,
    maxHeldBytes: settings.maxHeldBytes ?? LIMITS.heldRequestBytes,
    messageMs: (settings.messageSeconds ?? LIMITS.bodySeconds) * 1000,
    stallMs: (settings.stallSeconds ?? LIMITS.stallSeconds) * 1000,
    calls: new Set(),
    heldBytes: 0,
  };
  const connections = new Map<Socket, Http2Connection>();

  function onStream(stream: Stream, headers: HeaderFields): Call | undefined {
    const path = headers.get(':path') ?? '';
    const route = routes.get(path);
    if (!headers.get('content-type')?.startsWith('application/grpc')) stream.end(NOT_GRPC);
    else if (route === undefined)
      refuse(stream, new TensorlaneError('unsupported', `there is no method ${quote(path, 200)}`));
    else {
      const call = new Call(stream, headers, route, state);
      state.calls.add(call);
      return call;
    }
    return undefined;
  }

  function onError(error: unknown): void {
    const level = error instanceof ConnectionError ? 'debug' : 'error';
    log[level]({ err: error }, `A gRPC connection failed: ${messageOf(error)}`);
  }

  function onSocket(socket: Socket): void {
    connections.set(socket, new Http2Connection(socket, { onStream, onError }));
    socket.on('close', () => connections.delete(socket));
    socket.setTimeout(state.stallMs).on('timeout', () => cutIfStalled(socket));
    if (stopping) connections.get(socket)?.drain();
  }

  const servers = [await listen({ host, port }, settings, onSocket)];
  const bound = servers[0]?.address() as AddressInfo;
  const sweep = setInterval(() => {
    for (const call of state.calls) call.checkTimeLimits();
  }, SWEEP_MS).unref();

  async function stop(): Promise<void> {
    stopping = true;
    const closed = servers.map((server) => new Promise((resolve) => server.close(resolve)));
    for (const connection of connections.values()) connection.drain();
    const error = new TensorlaneError('unavailable', 'the server is stopping');
    for (const call of state.calls) if (call.route.streaming) call.interrupt(error);
    const isDrained = (socket: Socket): boolean | undefined => connections.get(socket)?.isDrained;
    await drainSockets(Promise.all(closed), drainMs, () => connections.keys(), isDrained);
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
