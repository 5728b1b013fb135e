import type { IncomingHttpHeaders, Server } from 'node:http';
import { type AddressInfo, isIP } from 'node:net';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { allowsOrigin } from '../../contracts/http/cors.ts';

export const LOOPBACK = '127.0.0.1';

/** Resolves to a URL that reaches the server from this machine. `flag` is what chooses another port. */
export function listen(server: Server, host: string, port: number, flag: string): Promise<string> {
  // Longer than clients keep an idle connection, so that it never closes under a request.
  server.keepAliveTimeout = 65_000;
  return new Promise((resolve, reject) => {
    server.once('error', (cause: NodeJS.ErrnoException) => {
      const remedy = `Port ${port} is in use. Stop what holds it, or choose another with ${flag}.`;
      reject(cause.code === 'EADDRINUSE' ? new TensorlaneError('conflict', remedy, { cause }) : cause);
    });
    server.listen({ host, port, backlog: 4096 }, () => {
      const { address, port: chosen } = server.address() as AddressInfo;
      const reachable = ['0.0.0.0', '::'].includes(address) ? LOOPBACK : address;
      resolve(`http://${isIP(reachable) === 6 ? `[${reachable}]` : reachable}:${chosen}`);
    });
  });
}

export function close(server: Server): Promise<void> {
  return new Promise((resolve) => {
    server.close(() => resolve());
    server.closeAllConnections();
  });
}

/**
 * Any web page that the user has open can send requests to a local port, either outright or by pointing its
 * own name at loopback. Returns why this request looks like one, unless its origin is allowed.
 */
export function foreignPageReason(
  { host = '', origin }: IncomingHttpHeaders,
  origins: readonly string[],
  boundHost: string = LOOPBACK,
): string | undefined {
  const name = host.replace(/:\d+$/, '').replace(/^\[|\]$/g, '');
  const local = [LOOPBACK, '::1', 'localhost'].includes(boundHost);
  if (local && name !== '' && !isIP(name) && !/(^|\.)localhost$/i.test(name)) {
    return `This port answers to localhost and ${LOOPBACK}, not to ${quote(name)}. To serve other names, use --host.`;
  }
  if (origin === undefined || origin === `http://${host}` || allowsOrigin(origins, origin)) return undefined;
  return `Pages from ${quote(String(origin))} may not use this port. Allow them with --cors-origin.`;
}
