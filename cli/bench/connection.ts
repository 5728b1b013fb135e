/**
 * A client for load tests. It writes prepared bytes to a socket and reads into memory that it keeps, at a fraction
 * of the cost of `node:http`, so that the figures are the server's.
 */
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

export interface Reply {
  readonly status: number;
  readonly head: string;
  /** Good until the connection's next call. */
  readonly body: Buffer;
}

/** Makes one call at a time. */
export interface Connection {
  call(request: Buffer): Promise<Reply>;
  close(): void;
}

const READ_BYTES = 64 * 1024;

export function httpRequest(
  path: string,
  body?: Uint8Array,
  headers: Record<string, string | number> = {},
): Buffer {
  const fields = Object.entries({ host: 'localhost', 'content-length': body?.length ?? 0, ...headers });
  const lines = [`${body ? 'POST' : 'GET'} ${path} HTTP/1.1`, ...fields.map((field) => field.join(': '))];
  return Buffer.concat([Buffer.from(`${lines.join('\r\n')}\r\n\r\n`), body ?? Buffer.alloc(0)]);
}

/** Connects to a port of this machine. Replies must state their length. */
export async function connectHttp(port: number): Promise<Connection> {
  let received = Buffer.allocUnsafeSlow(READ_BYTES);
  let length = 0;
  let head = '';
  let end = Number.POSITIVE_INFINITY;
  let waiter: { resolve(reply: Reply): void; reject(error: Error): void } | undefined;

  function onRead(count: number): boolean {
    length += count;
    const headEnd = head === '' ? received.subarray(0, length).indexOf('\r\n\r\n') : -1;
    if (headEnd >= 0) {
      head = received.toString('latin1', 0, headEnd + 4);
      end = head.length + Number(/^content-length: *(\d+)/im.exec(head)?.[1]);
      if (Number.isNaN(end)) socket.destroy(new Error(`A reply states no length: ${head}`));
      if (end > received.length) received = Buffer.concat([received.subarray(0, length)], end);
    }
    if (length >= end) {
      waiter?.resolve({ status: Number(head.slice(9, 12)), head, body: received.subarray(head.length, end) });
      [length, head, end] = [0, '', Number.POSITIVE_INFINITY];
    }
    return true;
  }

  const onread = { buffer: (): Buffer => received.subarray(length), callback: onRead };
  const socket: Socket = connect({ host: '127.0.0.1', port, noDelay: true, onread });
  await once(socket, 'connect');
  socket.on('error', (error) => waiter?.reject(error));
  socket.on('close', () => waiter?.reject(new Error('The server closed the connection.')));
  return {
    call: (request) =>
      new Promise((resolve, reject) => {
        waiter = { resolve, reject };
        if (socket.destroyed) reject(new Error('The server closed the connection.'));
        else socket.write(request);
      }),
    close: () => socket.destroy(),
  };
}
