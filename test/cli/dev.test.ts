import { execFile } from 'node:child_process';
import { cpSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { buildSync } from 'esbuild';
import { TensorlaneClient } from '../../client/index.ts';
import { packagePath } from '../../contracts/installation.ts';
import { bestClass, FASHION_MNIST_DIR, readTestImages } from '../../scripts/fashion-mnist.ts';
import { describeInChromium, openPage } from '../support/chromium.ts';
import { startDev } from '../support/dev.ts';
import { startMock } from '../support/gateway.ts';
import { fixtures } from '../support/python.ts';
import { describeWith, testdata } from '../support/shared.ts';
import { call, eventually, scratchFolder, startTensorlane, tensorlane } from '../support/tensorlane.ts';

const PREDICT = '/v1/models/half:predict';
const QUEUE = { prefer: 'respond-async' };
const MASK_ELEMENTS = 512 * 512 * 21;

const models = scratchFolder();
cpSync(fixtures('large-payloads'), models, { recursive: true });
for (const name of ['add', 'echo64', 'half', 'slow', 'vocab'])
  cpSync(join(fixtures('small-models'), name), join(models, name), { recursive: true });

const site = await startMock((_, response) => void response.setHeader('content-type', 'text/html').end());
const dev = await startDev(['--models', models, '--cors-origin', site.url]);
const [, workerUrl] = await eventually(() => /Ready: REST on (http:[\d./:]+)/.exec(dev.log()));
const client = new TensorlaneClient({ url: dev.url });
const queueing = new TensorlaneClient({ url: dev.url, waitSeconds: 0 });

const resultOf = ({ json: { location } }) =>
  eventually(async () => {
    const reply = await call(location);
    return reply.status !== 202 && reply;
  });

test('the curl that it prints gives a prediction, and nothing before it is a warning', async () => {
  const [, curl] = /Try it:\n(.*)/.exec(dev.output.stdout);
  const { stdout } = await promisify(execFile)('sh', ['-c', curl]);
  expect(JSON.parse(stdout).predictions).toEqual([expect.any(Number)]);
  expect(dev.log().split('Try it:')[0]).not.toMatch(/warn/i);
});

test.each([
  ['half', '[4]', '[4.0]'],
  ['half', '[NaN,Infinity]', '[NaN,Infinity]'],
  ['echo64', '[9007199254740993]', '[9007199254740993]'],
])('%s answers %s in the same bytes directly, forwarded and queued', async (model, instances, expected) => {
  const [path, body] = [`/v1/models/${model}:predict`, `{"instances":${instances}}`];
  const replies = [
    await call(workerUrl + path, body),
    await dev.call(path, body),
    await resultOf(await dev.call(path, body, QUEUE)),
  ];
  expect(replies.map(({ text }) => text)).toEqual(Array(3).fill(`{"predictions":${expected}}`));
});

test.each([
  ['forwarded', client],
  ['queued', queueing],
])("the id on a %s request's error is the one in the worker's log", async (_, caller) => {
  const { status, message, requestId } = await caller.predict('add', [{ a: 1 }]).catch((error) => error);
  expect([status, message]).toEqual([400, expect.stringContaining('"b"')]);
  await eventually(() => new RegExp(`add:predict 400 in \\d+ ms \\(request ${requestId}\\)`).test(dev.log()));
});

test('a call that outlasts its wait is answered through the queue', async () => {
  const queued = [];
  const hasty = new TensorlaneClient({ url: dev.url, waitSeconds: 0.1, onQueued: (id) => queued.push(id) });
  expect([await hasty.predict('slow', [0.5]), queued.length]).toEqual([[0.5], 1]);
});

test('the client sends and reads text and 64-bit integers as binary tensors', async () => {
  const { y } = await client.infer('vocab', { x: { shape: [2], data: ['green', 'pink'] } });
  expect([y.datatype, y.shape, [...y.data]]).toEqual(['INT64', [2], [1n, -1n]]);
  expect((await client.metadata('vocab')).inputs).toEqual([{ name: 'x', datatype: 'BYTES', shape: [-1] }]);
});

describe('a 22 MB answer', () => {
  function wrongElements(values) {
    let wrong = 0;
    for (let index = 0; index < MASK_ELEMENTS; index++) {
      const error = values[index] - (1 + (index % 1009) / 1024);
      if (!(error < 1e-7 && error > -1e-7)) wrong++;
    }
    return wrong;
  }

  test.each([
    ['forwarded', client],
    ['queued', queueing],
  ])('arrives whole as a binary tensor when %s', async (_, caller) => {
    const { mask } = await caller.infer('segment', { x: { shape: [1], data: Float32Array.of(1) } });
    expect([mask.shape, wrongElements(mask.data)]).toEqual([[1, 512, 512, 21], 0]);
  });

  test('arrives whole as JSON, compressed', async () => {
    const response = await client.fetch('/v1/models/segment:predict', { body: '{"instances":[1]}' });
    const text = await response.text();
    expect([response.headers.get('content-encoding'), text.length > 50e6]).toEqual(['gzip', true]);
    expect(
      wrongElements(JSON.parse(`[${text.slice('{"predictions":'.length, -1).replace(/[[\]]/g, '')}]`)),
    ).toBe(0);
  });
});

const pixels = (count, inner) => `[${Array(count).fill(inner).join(',')}]`;
const IMAGE = `{"instances":[${pixels(640, pixels(640, pixels(3, '0.501961')))}]}`;
const BRIGHTEST = '/v1/models/brightest:predict';

describe('an image of 11 MB as JSON', () => {
  test('gets a 413 that names the limit and the way round it', async () => {
    const { status, json } = await dev.call(BRIGHTEST, IMAGE);
    expect([status, json.error]).toEqual([413, expect.stringMatching(/4194304 bytes.*\/v1\/requests/)]);
  });

  test('is answered when compressed', async () => {
    const reply = await dev.call(BRIGHTEST, gzipSync(IMAGE), { 'content-encoding': 'gzip' });
    expect(reply.json).toEqual({ predictions: [0.501961] });
  });

  test('is answered through the client as a binary tensor, which is also past the limit', async () => {
    const data = new Float32Array(640 * 640 * 3).fill(0.25, 1_000_000, 1_000_001);
    const { y } = await client.infer('brightest', { image: { shape: [1, 640, 640, 3], data } });
    expect([...y.data]).toEqual([0.25]);
  });

  test('is answered through the client by a worker on its own too', async () => {
    const response = await new TensorlaneClient({ url: workerUrl }).fetch(BRIGHTEST, { body: IMAGE });
    expect(await response.text()).toBe('{"predictions":[0.501961]}');
  });
});

describe('the proxy', () => {
  let started = null;
  async function proxy() {
    started ??= startTensorlane(['proxy', '--port', '0'], /Ready: (\S+) leads/, { env: dev.env });
    return (await started).match[1];
  }

  test("carries a plain client's large request, under the caller's request id", async () => {
    const reply = await call((await proxy()) + BRIGHTEST, IMAGE, { 'x-request-id': 'mine-1' });
    expect([reply.json, reply.headers.get('x-request-id')]).toEqual([{ predictions: [0.501961] }, 'mine-1']);
    await eventually(() => /brightest:predict 200 in \d+ ms \(request mine-1\)/.test(dev.log()));
  });

  test('gives a caller that asks for the queue a ticket on its own port', async () => {
    const ticket = await call((await proxy()) + PREDICT, { instances: [2] }, QUEUE);
    const location = `${await proxy()}/v1/requests/${ticket.json.id}`;
    expect([ticket.status, ticket.headers.get('location'), ticket.json.location]).toEqual([
      202,
      location,
      location,
    ]);
    expect((await resultOf(ticket)).json).toEqual({ predictions: [3] });
  });

  test('names its own port in the OpenAPI document', async () => {
    expect((await call(`${await proxy()}/openapi.json`)).json.servers).toEqual([{ url: await proxy() }]);
  });

  test("passes on the deployment's refusals", async () => {
    const { status, json } = await call(`${await proxy()}/v1/models/other:predict`, { instances: [2] });
    expect([status, json.error]).toEqual([404, expect.stringContaining('"half"')]);
  });

  test("does not lend its user's credentials to a web page", async () => {
    const reply = await call((await proxy()) + PREDICT, { instances: [2] }, { origin: site.url });
    expect([reply.status, reply.json.error]).toEqual([403, expect.stringContaining('--cors-origin')]);
  });
});

test('neither port answers to a name that is not local', async () => {
  const statusOf = (url) =>
    new Promise((resolve) => {
      get(url, { headers: { host: 'page.example' } }, (response) => resolve(response.resume().statusCode));
    });
  expect([await statusOf(`${dev.url}/v2`), await statusOf(dev.endpoint)]).toEqual([403, 403]);
});

test.each([
  ['data folder', () => ['--data-dir', dev.dataDir, '--port', '0', '--s3-port', '0'], '--data-dir'],
  [
    'port',
    () => ['--data-dir', scratchFolder(), '--port', new URL(dev.url).port, '--s3-port', '0'],
    'another with --port',
  ],
])('a second dev on the same %s ends with the remedy', async (_, args, remedy) => {
  const { code, stderr } = await tensorlane(['dev', ...args()], { env: dev.env });
  expect([code, stderr]).toEqual([1, expect.stringContaining(remedy)]);
});

describeInChromium('a page on an allowed origin', () => {
  test('predicts, uploads, follows a link and reads an error, with the bundled client', async () => {
    const bundle = { bundle: true, platform: 'browser', globalName: 'tensorlane', write: false };
    const { outputFiles } = buildSync({ entryPoints: [packagePath('dist/client.js')], ...bundle });
    const { page, problems } = await openPage(site.url);
    await page.addScriptTag({ content: outputFiles[0].text });
    const answers = await page.evaluate(async (url) => {
      const client = new globalThis.tensorlane.TensorlaneClient({ url });
      const data = new Float32Array(1_500_000).fill(2);
      const { y } = await client.infer('half', { x: { shape: [data.length], data } });
      const refusal = await client.predict('other', [1]).catch((error) => error);
      return [
        await client.predict('half', [1, 2]),
        y.data.filter((value) => value === 3).length,
        refusal.status,
      ];
    }, dev.url);
    expect([answers, problems]).toEqual([[[2.5, 3], 1_500_000, 404], []]);
  });
});

describeWith([testdata(), FASHION_MNIST_DIR], 'a Fashion-MNIST model copied into the running bucket', () => {
  test('gets 8,808 of the 10,000 test images right through the gateway with buckets on, as Python TensorFlow does', async () => {
    await dev.bucket.put('models/mnist/model.yaml', 'batching: {buckets: true}');
    await dev.upload(testdata('fashion-mnist-model'), 'models/mnist');
    const images = readTestImages();
    // Printing 7.8 million numbers would take longer than serving them.
    const greys = Array.from({ length: 256 }, (_, grey) => `${grey / 255}`);
    const imageText = ({ pixels }) => {
      let text = '';
      for (let at = 0; at < 784; at++)
        text += (at === 0 ? '[[[' : at % 28 === 0 ? ']],[[' : '],[') + greys[pixels[at]];
      return `${text}]]]`;
    };
    const scores = [];
    for (let start = 0; start < images.length; start += 200) {
      const body = `{"instances":[${images.slice(start, start + 200).map(imageText)}]}`;
      scores.push(...(await (await client.fetch('/v1/models/mnist:predict', { body })).json()).predictions);
    }
    expect(images.filter(({ label }, index) => bestClass(scores[index]) === label)).toHaveLength(8808);
    expect(scores[0][9]).toBeCloseTo(0.873646, 5);
    expect(dev.log()).toMatch(/mnist version 1: .* warmed up for batches of 1, 2, 4/);
  });
});
