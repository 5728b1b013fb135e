/** As little of HTTP/2 as one unary gRPC call at a time needs. `node:http2` costs as much as a quick server does. */
import { once } from 'node:events';
import { connect } from 'node:net';
import type { Connection, Reply } from '../../cli/bench/connection.ts';

const FRAME = { data: 0, headers: 1, reset: 3, settings: 4, ping: 6, windowUpdate: 8 } as const;
const FLAG = { endStream: 1, ack: 1, endHeaders: 4 } as const;
const INITIAL_WINDOW_SETTING = 4;
const DEFAULT_WINDOW = 65_535;
const OUR_WINDOW = 2 ** 30;
const MAX_FRAME_BYTES = 16_384;

/** A reply's `status` is 200 if it has a message, which is then its `body`. */
export async function connectGrpc(port: number, path: string): Promise<Connection> {
  const socket = connect({ host: '127.0.0.1', port, noDelay: true });
  await once(socket, 'connect');
  const fields = { ':method': 'POST', ':scheme': 'http', ':path': path, ':authority': 'localhost' };
  const headers = literalHeaders({ ...fields, 'content-type': 'application/grpc', te: 'trailers' });

  const window = { connection: DEFAULT_WINDOW, stream: 0, initial: DEFAULT_WINDOW, usedOfOurs: 0 };
  let stream = -1;
  let unsent: Buffer = Buffer.alloc(0);
  let unread: Buffer = Buffer.alloc(0);
  let pieces: Buffer[] = [];
  let waiter: { resolve(reply: Reply): void; reject(error: Error): void } | undefined;

  function write(type: number, flags: number, id: number, payload: Buffer = Buffer.alloc(0)): void {
    const head = Buffer.allocUnsafe(9);
    head.writeUInt32BE(payload.length * 256 + type);
    head[4] = flags;
    head.writeUInt32BE(id, 5);
    socket.write(head);
    socket.write(payload);
  }

  function sendData(): void {
    for (;;) {
      const size = Math.min(unsent.length, MAX_FRAME_BYTES, window.connection, window.stream);
      if (size <= 0) return;
      write(FRAME.data, size === unsent.length ? FLAG.endStream : 0, stream, unsent.subarray(0, size));
      unsent = unsent.subarray(size);
      window.connection -= size;
      window.stream -= size;
    }
  }

  function onFrame(type: number, flags: number, id: number, payload: Buffer): void {
    if (type === FRAME.settings && !(flags & FLAG.ack)) {
      for (let at = 0; at < payload.length; at += 6) {
        if (payload.readUInt16BE(at) !== INITIAL_WINDOW_SETTING) continue;
        window.stream += payload.readUInt32BE(at + 2) - window.initial;
        window.initial = payload.readUInt32BE(at + 2);
      }
      write(FRAME.settings, FLAG.ack, 0);
    } else if (type === FRAME.ping && !(flags & FLAG.ack)) {
      write(FRAME.ping, FLAG.ack, 0, payload);
    } else if (type === FRAME.windowUpdate && (id === 0 || id === stream)) {
      window[id === 0 ? 'connection' : 'stream'] += payload.readUInt32BE();
    } else if (type === FRAME.data) {
      pieces.push(payload);
      window.usedOfOurs += payload.length;
    } else if (
      id === stream &&
      (type === FRAME.reset || (type === FRAME.headers && flags & FLAG.endStream))
    ) {
      const body = Buffer.concat(pieces).subarray(5);
      waiter?.resolve({ status: body.length > 0 ? 200 : 500, head: payload.toString('latin1'), body });
    }
  }

  socket.on('data', (chunk: Buffer) => {
    unread = unread.length > 0 ? Buffer.concat([unread, chunk]) : chunk;
    socket.cork();
    while (unread.length >= 9 && unread.length >= 9 + unread.readUIntBE(0, 3)) {
      const end = 9 + unread.readUIntBE(0, 3);
      onFrame(unread.readUInt8(3), unread.readUInt8(4), unread.readUInt32BE(5), unread.subarray(9, end));
      unread = unread.subarray(end);
    }
    if (window.usedOfOurs > OUR_WINDOW / 2) {
      write(FRAME.windowUpdate, 0, 0, uint32(window.usedOfOurs));
      window.usedOfOurs = 0;
    }
    sendData();
    socket.uncork();
  });
  socket.on('error', (error) => waiter?.reject(error));
  socket.on('close', () => waiter?.reject(new Error('The server closed the connection.')));

  socket.write('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
  write(FRAME.settings, 0, 0, Buffer.concat([Buffer.of(0, INITIAL_WINDOW_SETTING), uint32(OUR_WINDOW)]));
  write(FRAME.windowUpdate, 0, 0, uint32(OUR_WINDOW));

  return {
    call: (request) =>
      new Promise((resolve, reject) => {
        [waiter, unsent, pieces] = [{ resolve, reject }, request, []];
        stream += 2;
        window.stream = window.initial;
        socket.cork();
        write(FRAME.headers, FLAG.endHeaders, stream, headers);
        sendData();
        socket.uncork();
      }),
    close: () => socket.destroy(),
  };
}

export function grpcRequest(message: Uint8Array): Buffer {
  return Buffer.concat([Buffer.of(0), uint32(message.length), message]);
}

/** HPACK's plainest form, for names and values under 127 bytes. */
function literalHeaders(fields: Readonly<Record<string, string>>): Buffer {
  const counted = (text: string): string => String.fromCharCode(text.length) + text;
  const encoded = Object.entries(fields).map(([name, value]) => `\0${counted(name)}${counted(value)}`);
  return Buffer.from(encoded.join(''), 'latin1');
}

function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value);
  return bytes;
}
