import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, test } from '@jest/globals';
import { QuickConnection } from '../../../../gpu-worker/transport/http/quick-connection.ts';
import { eventually } from '../../../support/tensorlane.ts';

const BODY = 'x'.repeat(100_000);
const HEAD = `POST / HTTP/1.1\r\nhost: test\r\ncontent-length: ${BODY.length}\r\n\r\n`;

const ENDINGS = {
  'is answered': async ({ client, state }) => {
    client.write(BODY);
    (await eventually(() => state.writer)).writeReply(200, [], [], () => {});
  },
  'is answered after its caller has gone': async ({ client, state }) => {
    client.end(BODY);
    await eventually(() => state.writer?.socket.closed);
    expect(state.held).toBe(BODY.length);
    state.writer.writeReply(200, [], [], () => {});
  },
  'is broken off': ({ client }) => client.end('half'),
  'comes too slowly, and is handed over': async ({ client, state }) => {
    await eventually(() => state.connection.check(75_000) ?? state.handedOver);
    client.end(BODY);
    await once(state.handedOver, 'end');
    expect(state.received).toBe(HEAD + BODY);
  },
};

test.each(Object.keys(ENDINGS))('a large body is held until it %s, and no longer', async (ending) => {
  const state = { held: 0 };
  const owner = {
    hold(bytes) {
      state.held += bytes;
      return true;
    },
    release: (bytes) => Object.assign(state, { held: state.held - bytes }),
    answer: (_head, _body, writer) => Object.assign(state, { writer }),
    handOver({ socket }) {
      Object.assign(state, { handedOver: socket, received: '' });
      socket.on('data', (chunk) => Object.assign(state, { received: state.received + chunk }));
    },
  };
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    state.connection = new QuickConnection(socket, new AbortController().signal, owner);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = connect(server.address().port, '127.0.0.1').resume();
  client.write(HEAD);
  await eventually(() => state.held === BODY.length);

  await ENDINGS[ending]({ client, state });
  await eventually(() => state.held === 0, 5000);
  state.handedOver?.destroy();
  client.destroy();
  await once(server.close(), 'close');
});
