/**
 * A client for load tests. It writes prepared bytes to a socket and reads into memory that it keeps, at a fraction
 * of the cost of `node:http`, so that the figures are the server's.
 */
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

/** A reply is valid only until the connection's next request, which reuses its memory. */
export interface Reply {
  readonly status: number;
  readonly head: string;
  readonly body: Buffer;
}

/** Makes one call at a time. */
export interface Connection {
  call(request: Buffer): Promise<Reply>;
  close(): void;
}

const READ_BYTES = 64 * 1024;
const UNKNOWN = Number.POSITIVE_INFINITY;
const NEW_LINE = 0x0a;
const LENGTH_FIELD: readonly number[] = [...Buffer.from('content-length:')];

class ReadReply implements Reply {
  readonly status: number;
  readonly body: Buffer;

  constructor(
    private readonly bytes: Buffer,
    headBytes: number,
    end: number,
  ) {
    this.status = numberAt(bytes, 'HTTP/1.1'.length);
    this.body = bytes.subarray(headBytes, end);
  }

  get head(): string {
    return this.bytes.toString('latin1', 0, this.body.byteOffset - this.bytes.byteOffset);
  }
}

function isLengthField(bytes: Buffer, start: number): boolean {
  let index = 0;
  while (((bytes[start + index] as number) | 0x20) === LENGTH_FIELD[index]) index++;
  return index === LENGTH_FIELD.length;
}

function numberAt(bytes: Buffer, start: number): number {
  let at = start;
  let value = 0;
  while (bytes[at] === 0x20) at++;
  for (; ((bytes[at] as number) ^ 0x30) < 10; at++) value = value * 10 + ((bytes[at] as number) ^ 0x30);
  return value;
}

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
  let headBytes = 0;
  let end = UNKNOWN;
  let resolve: (reply: Reply) => void = () => {};
  let reject: (error: Error) => void = () => {};

  function readHead(): void {
    let stated = Number.NaN;
    for (let at = 0; at + 2 < length; at++) {
      if (received[at] !== NEW_LINE) continue;
      if (received[at + 2] === NEW_LINE) {
        headBytes = at + 3;
        end = headBytes + stated;
        break;
      }
      if (isLengthField(received, at + 1)) stated = numberAt(received, at + 1 + LENGTH_FIELD.length);
    }
    if (Number.isNaN(end))
      socket.destroy(new Error(`A reply states no length: ${received.subarray(0, headBytes)}`));
    else if (end !== UNKNOWN && end > received.length)
      received = Buffer.concat([received.subarray(0, length)], end);
  }

  function onRead(count: number): boolean {
    length += count;
    if (end === UNKNOWN) readHead();
    if (length >= end) {
      const reply = new ReadReply(received, headBytes, end);
      length = 0;
      end = UNKNOWN;
      resolve(reply);
    }
    return true;
  }

  const onread = {
    buffer: (): Buffer => (length === 0 ? received : received.subarray(length)),
    callback: onRead,
  };
  const socket: Socket = connect({ host: '127.0.0.1', port, noDelay: true, onread });
  await once(socket, 'connect');
  socket.on('error', (error) => reject(error));
  socket.on('close', () => reject(new Error('The server closed the connection.')));
  return {
    call: (request) =>
      new Promise((onReply, onFailure) => {
        resolve = onReply;
        reject = onFailure;
        if (socket.destroyed) reject(new Error('The server closed the connection.'));
        else socket.write(request);
      }),
    close: () => socket.destroy(),
  };
}
