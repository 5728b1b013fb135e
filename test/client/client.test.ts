import { createHash } from 'node:crypto';
import { deflateSync, gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import { SignatureV4 } from '@smithy/signature-v4';
import { buildSync } from 'esbuild';
import { TensorlaneClient } from '../../client/index.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { storeFailure } from '../../contracts/fleet/queued-requests.ts';
import { packagePath } from '../../contracts/installation.ts';
import { startGateway, startMock } from '../support/gateway.ts';
import { eventually } from '../support/tensorlane.ts';

const ANSWER = '{"predictions":[3.0]}';

test("a signed request has the signature that the AWS SDK's signer gives it", async () => {
  const server = await startMock(() => ANSWER);
  const credentials = { accessKeyId: 'AKID', secretAccessKey: 'secret', sessionToken: 'session' };
  const client = new TensorlaneClient({
    url: `${server.url}/api/`,
    region: 'eu-west-1',
    credentials: async () => credentials,
  });
  await client.predict('my model', [2], { label: 'stable' });

  const [{ url, headers, body }] = server.requests;
  expect(url).toBe('/api/v1/models/my%20model/labels/stable:predict');
  const signed = /SignedHeaders=([^,]+)/.exec(headers.authorization)[1].split(';');
  const { sha256 } = createS3Client().config;
  const signer = new SignatureV4({
    service: 'execute-api',
    region: 'eu-west-1',
    credentials,
    sha256,
    applyChecksum: false,
  });
  const expected = await signer.sign(
    {
      method: 'POST',
      path: url,
      body: body.toString(),
      headers: Object.fromEntries(signed.map((name) => [name, headers[name]])),
    },
    { signingDate: new Date(headers['x-amz-date'].replace(/(....)(..)(..)T(..)(..)/, '$1-$2-$3T$4:$5:')) },
  );
  expect(headers.authorization).toBe(expected.headers.authorization);
});

test('throttling and a cut connection are retried, each time with a fresh token', async () => {
  const server = await startMock((request, response) => {
    if (server.requests.length === 1) return void request.socket.destroy();
    if (server.requests.length === 2) response.statusCode = 429;
    return ANSWER;
  });
  let tokens = 0;
  expect(
    await new TensorlaneClient({ url: server.url, token: () => `t${++tokens}` }).predict('half', [2]),
  ).toEqual([3]);
  expect(server.requests.map(({ headers }) => headers.authorization)).toEqual([
    'Bearer t1',
    'Bearer t2',
    'Bearer t3',
  ]);
});

test('an answer that is cut short is asked for again', async () => {
  const server = await startMock((request, response) => {
    if (server.requests.length > 1) return ANSWER;
    response
      .writeHead(200, { 'content-length': ANSWER.length })
      .write('{"pre', () => request.socket.destroy());
  });
  expect(await new TensorlaneClient({ url: server.url }).predict('half', [2])).toEqual([3]);
});

test("a model's 500 is final, but one on the way to a queued result is not", async () => {
  const server = await startMock(({ method, url }, response) => {
    if (url.includes('half')) {
      response.writeHead(202, { 'x-request-state': 'queued' }).end('{"id":"r1"}');
    } else if (method === 'POST' || server.requests.length === 3) {
      response.writeHead(500).end('{"message":"Internal server error"}');
    } else return ANSWER;
  });
  const client = new TensorlaneClient({ url: server.url });
  await expect(client.predict('broken', [2])).rejects.toMatchObject({ status: 500 });
  expect(await client.predict('half', [2])).toEqual([3]);
  expect(server.requests.map(({ method }) => method)).toEqual(['POST', 'POST', 'GET', 'GET']);
});

test('a call that outlasts its time says so', async () => {
  const server = await startMock(() => {});
  const call = new TensorlaneClient({ url: server.url, timeoutSeconds: 0.05 }).predict('half', [2]);
  await expect(call).rejects.toMatchObject({
    name: 'TimeoutError',
    message: expect.stringContaining('No answer within 0.05 s'),
  });
});

test("a refusal is thrown at once, in the server's words", async () => {
  const gateway = await startGateway();
  const call = new TensorlaneClient({ url: gateway.url }).predict('other', [1]);
  await expect(call).rejects.toMatchObject({
    name: 'RequestError',
    status: 404,
    message: expect.stringContaining('Known models: "half"'),
    requestId: expect.any(String),
  });
  expect(gateway.logged).toHaveLength(1);
});

test("a queued request's error is final, even one that is otherwise retried", async () => {
  const gateway = await startGateway();
  const onQueued = (id) => storeFailure(gateway.aws.bucket, id, 503, 'It failed to load.');
  const call = new TensorlaneClient({ url: gateway.url, onQueued }).predict('half', [1]);
  await expect(call).rejects.toMatchObject({ status: 503, message: 'It failed to load.' });
  expect(gateway.logged.filter(({ status }) => status === 503)).toHaveLength(1);
});

test('giving up on a queued call cancels it', async () => {
  const gateway = await startGateway();
  const caller = new AbortController();
  const client = new TensorlaneClient({ url: gateway.url, onQueued: () => caller.abort(new Error('gone')) });
  await expect(client.predict('half', [1], { signal: caller.signal })).rejects.toThrow('gone');
  await eventually(async () => (await gateway.aws.bucket.list('requests/out/')).length === 1);
});

test('a large body goes straight to a worker that serves alone', async () => {
  const worker = await startMock(({ url, body }, response) => {
    if (url === '/v1/requests') response.statusCode = 400;
    return JSON.stringify({ predictions: [createHash('md5').update(body).digest('hex')] });
  });
  const text = 'x'.repeat(5_000_000);
  const expected = createHash('md5').update(`{"instances":["${text}"]}`).digest('hex');
  expect(await new TensorlaneClient({ url: worker.url }).predict('any', [text])).toEqual([expected]);
});

const LIMIT = 4 * 2 ** 20;
test.each([
  ['gzip that inflates to the limit', 'gzip', gzipSync(Buffer.alloc(LIMIT)), false],
  ['gzip that inflates to a byte more', 'gzip', gzipSync(Buffer.alloc(LIMIT + 1)), true],
  ['deflate that does', 'Deflate', deflateSync(Buffer.alloc(LIMIT + 1)), true],
  ['gzip that is damaged past the limit', 'gzip', gzipSync(Buffer.alloc(16 * LIMIT)).subarray(0, -9), true],
  ['gzip that is cut short', 'gzip', gzipSync('{}').subarray(0, -9), false],
  ['gzip of no bytes at all', 'gzip', Buffer.alloc(0), false],
  ['gzip that is not declared', 'identity', gzipSync(Buffer.alloc(LIMIT + 1)), false],
])('a body of %s (%s) goes the way that its inflated size calls for', async (_, encoding, body, uploaded) => {
  const gateway = await startGateway();
  const worker = await gateway.addWorker(() => ANSWER);
  const onQueued = (id) => storeFailure(gateway.aws.bucket, id, 418, 'It was queued.');
  const client = new TensorlaneClient({ url: gateway.url, onQueued });
  const { status } = await client.fetch('/v1/models/half:predict', {
    headers: { 'Content-Encoding': encoding },
    body,
  });
  expect(status).toBe(uploaded ? 418 : 200);
  const [stored] = await gateway.aws.bucket.list('requests/in/');
  expect(uploaded ? stored.sizeBytes : worker.requests[0].body.length).toBe(body.length);
});

test('a server that is not there is named', async () => {
  const server = await startMock(() => '');
  await server.stop();
  await expect(new TensorlaneClient({ url: server.url, retries: 0 }).predict('half', [1])).rejects.toThrow(
    `Cannot reach ${server.url}`,
  );
});

test.each([
  [{ url: 'localhost:8080' }, 'must begin with https://'],
  [{ url: 'https://api.example', retries: -1 }, 'retries is -1'],
  [
    { url: 'https://api.example', credentials: { accessKeyId: 'a', secretAccessKey: 'b' } },
    'Give the region option',
  ],
])('the options %j are refused', (options, words) => {
  expect(() => new TensorlaneClient(options)).toThrow(words);
});

test('it bundles for a browser', () => {
  const { outputFiles } = buildSync({
    entryPoints: [packagePath('dist/client.js')],
    bundle: true,
    minify: true,
    platform: 'browser',
    write: false,
  });
  expect(outputFiles[0].text.length).toBeLessThan(30_000);
});
