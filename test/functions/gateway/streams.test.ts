/** A stub worker streams through the gateway behind `dev`'s front, and through the proxy in front of that. */
import { once } from 'node:events';
import { createServer, request as httpRequest } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterAll, describe, expect, test } from '@jest/globals';
import { close, LOOPBACK, listen } from '../../../cli/local/listen.ts';
import { createRelay } from '../../../cli/local/relay.ts';
import { startGateway } from '../../support/gateway.ts';
import { call, eventually } from '../../support/tensorlane.ts';

const proxies = [];
afterAll(() => Promise.all(proxies.map(close)));

async function startProxy({ url }) {
  const proxy = createServer(createRelay({ url, connection: { url } }, { host: LOOPBACK, corsOrigins: [] }));
  proxies.push(proxy);
  return { url: await listen(proxy, LOOPBACK, 0, '') };
}

describe.each([
  ['the gateway', (gateway) => gateway],
  ['the proxy', startProxy],
])('through %s', (_, frontOf) => {
  /** Sends a request to a fleet of two, and gives the response of the worker that it reaches, not yet begun. */
  async function generate() {
    const gateway = await startGateway();
    const reached = [];
    for (let count = 0; count < 2; count++) await gateway.addWorker((_, response) => reached.push(response));
    const { url } = await frontOf(gateway);
    const options = { method: 'POST', headers: { 'accept-encoding': 'gzip' } };
    const request = httpRequest(`${url}/v2/models/half/generate_stream`, options).on('error', () => {});
    request.end('{}');
    const worker = await eventually(() => reached[0]);
    async function begin() {
      worker.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8' }).flushHeaders();
      return (await once(request, 'response'))[0];
    }
    return { gateway, reached, request, worker, begin };
  }

  test.each(['generate', 'generate_stream', 'versions/2/generate'])('%s reaches a worker', async (route) => {
    const gateway = await startGateway();
    await gateway.addWorker(({ url, body }) => JSON.stringify([url, String(body)]));
    const path = `/v2/models/half/${route}`;
    const { url } = await frontOf(gateway);
    expect((await call(url + path, 'prompt')).json).toEqual([path, 'prompt']);
    expect((await call(url + path)).status).toBe(405);
  });

  test('each event arrives, uncompressed, before the worker has written the next', async () => {
    const { worker, begin } = await generate();
    const response = await begin();
    expect(response.headers['content-type']).toBe('text/event-stream; charset=utf-8');
    const chunks = response[Symbol.asyncIterator]();
    for (const event of ['data: one\n\n', 'data: two\n\n']) {
      worker.write(event);
      expect(String((await chunks.next()).value)).toBe(event);
    }
    worker.end();
    expect((await chunks.next()).done).toBe(true);
  });

  test('a stream that breaks off ends in an error, and no other worker is tried', async () => {
    const { reached, worker, begin } = await generate();
    const response = await begin();
    worker.write('data: one\n\n');
    await once(response, 'readable');
    worker.destroy();
    await expect(text(response)).rejects.toThrow('aborted');
    expect(reached).toHaveLength(1);
  });

  test.each(['before', 'after'])('a caller who leaves %s the head closes the connection', async (when) => {
    const { gateway, reached, request, worker, begin } = await generate();
    if (when === 'after') await begin();
    request.destroy();
    await once(worker, 'close');
    await eventually(() => gateway.logged.some(({ status }) => status !== undefined));
    expect([reached.length, gateway.counted]).toEqual([1, []]);
  });
});
