/** The same models and the same requests, to Tensorlane and to the real Triton. docs/triton.md lists each difference. */
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { startTriton } from '../../../../scripts/peers/triton.ts';
import { startDev } from '../../../support/dev.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { call, serve } from '../../../support/tensorlane.ts';

const twins = fixtures('triton-twins');
const python = pythonProgram('triton');
const models = ['pipeline', 'echo', 'echo16', 'text', 'scores', 'reshaped'];
const flags = ['--model-control-mode=explicit', ...models.map((model) => `--load-model=${model}`)];

const servers = {};
beforeAll(async () => {
  servers.triton = await startTriton({ repository: join(twins, 'triton'), flags });
  servers.ours = await serve([`--model-repository=${join(twins, 'tensorlane')}`, ...flags]);
}, 300_000);
afterAll(() => servers.triton?.stop());

async function clientCases(protocol, { url, grpcAddress }, ...skipped) {
  const script = packagePath('test/gpu-worker/protocols/open-inference/client-cases.py');
  const address = protocol === 'http' ? new URL(url).host : grpcAddress;
  return JSON.parse((await promisify(execFile)(python, [script, protocol, address, ...skipped])).stdout);
}

/** Our messages start with the first sentence of Triton's. Which of two bad inputs it names is arbitrary. */
function expectSame(ours, triton) {
  const plain = (error) => error.replace(/^\[request id: .*?\] /, '').replace(/input '[ab]'/, 'input');
  const comparable = (outcomes) =>
    Object.entries(outcomes).map(([name, outcome]) => {
      if (outcome.error === undefined || triton[name].error === undefined) return [name, outcome];
      const [sentence] = plain(triton[name].error).split('. ');
      return [name, { status: outcome.status, error: plain(outcome.error).slice(0, sentence.length) }];
    });
  expect(Object.fromEntries(comparable(ours))).toEqual(Object.fromEntries(comparable(triton)));
  // So that two servers cannot agree by both failing.
  expect(ours.binary.sum).toBe('INT32 [2, 4] 2|10|4|5|7|8|9|22');
  expect(Object.values(ours).filter(({ error }) => error !== undefined)).toHaveLength(12);
}

describe('unmodified tritonclient gets what it gets from Triton', () => {
  const fromTriton = {};
  beforeAll(async () => {
    fromTriton.http = await clientCases('http', servers.triton);
    fromTriton.grpc = await clientCases('grpc', servers.triton, 'reflection');
  });

  test('over HTTP', async () => {
    expectSame(await clientCases('http', servers.ours), fromTriton.http);
  });

  test('over gRPC, where reflection describes every service too', async () => {
    const { reflection, ...outcomes } = await clientCases('grpc', servers.ours);
    expectSame(outcomes, fromTriton.grpc);
    expect(reflection).toEqual([
      expect.arrayContaining(['grpc.health.v1.Health', 'inference.GRPCInferenceService']),
      { a: 'plus', b: 'minus' },
    ]);
  });

  test('through the gateway, where the bucket decides what is loaded', async () => {
    const dev = await startDev(['--models', join(twins, 'tensorlane')]);
    const { control: _, ...expected } = fromTriton.http;
    expectSame(await clientCases('http', dev, 'control'), expected);
  });
});

const x = { name: 'x', datatype: 'FP32', shape: [1, 2], data: [0.5, 2] };
const floats = Buffer.from(Float32Array.of(0.5, 2).buffer);
const SCORES = '/v2/models/scores/infer';

const scores = (input, more) => [SCORES, { inputs: [{ ...x, ...input }], ...more }];
const raw = (model, body) => [`/v2/models/${model}/infer`, body, { 'inference-header-content-length': '0' }];
function binary(size, bytes, jsonBytes) {
  const json = JSON.stringify({
    inputs: [{ ...x, data: undefined, parameters: { binary_data_size: size } }],
  });
  const headers = { 'inference-header-content-length': String(jsonBytes ?? json.length) };
  return [SCORES, Buffer.concat([Buffer.from(json), bytes]), headers];
}

const askBoth = ([path, body, headers]) =>
  Promise.all([servers.ours, servers.triton].map(({ url }) => call(url + path, body, headers)));

describe('plain HTTP', () => {
  test.each([
    ['flat data', scores({})],
    ['nested data', scores({ data: [[0.5, 2]] })],
    [
      'keys in any order',
      [SCORES, { inputs: [{ data: [1, 2], shape: [2, 1], datatype: 'FP32', name: 'x' }] }],
    ],
    ['an id and a key that means nothing', scores({}, { id: 'a"b', other: [1] })],
    ['no outputs named', scores({}, { outputs: [] })],
    ['an output named twice', scores({}, { outputs: [{ name: 'y' }, { name: 'y' }] })],
    ['all outputs in binary', scores({}, { parameters: { binary_data_output: true } })],
    ['a binary input', binary(8, floats)],
    ['a raw body of numbers', raw('scores', floats)],
    ['a raw body of text', raw('text', 'héllo')],
    ['a ready model', ['/v2/models/addsub/versions/2/ready']],
    ['liveness', ['/v2/health/live']],
    ['readiness', ['/v2/health/ready']],
    ['the index of ready models', ['/v2/repository/index', { ready: true }]],
  ])('%s: the same bytes', async (_, request) => {
    const [ours, triton] = await askBoth(request);
    expect([ours.status, ours.text]).toEqual([200, triton.text]);
    for (const name of ['inference-header-content-length', ...(ours.text ? ['content-type'] : [])]) {
      expect(ours.headers.get(name)).toBe(triton.headers.get(name));
    }
  });

  test.each([
    ['an unknown route', ['/v2/nothing'], 404],
    ['the wrong method', [SCORES], 405],
    ['a GET of the index', ['/v2/repository/index'], 405],
    ['a model that is not ready', ['/v2/models/absent/ready'], 400],
    ['a model that is not loaded', ['/v2/models/spare/config'], 404],
    ['a version outside the policy', ['/v2/models/addsub/versions/1'], 404],
    ['an unknown datatype', scores({ datatype: 'FLOAT' }), 400],
    ['an input given twice', [SCORES, { inputs: [x, x] }], 400],
    ['no inputs', [SCORES, { inputs: [] }], 400],
    ['too few binary bytes', binary(8, floats.subarray(4)), 400],
    ['too many binary bytes', binary(8, Buffer.concat([floats, floats])), 400],
    ['a binary size that is not the shape', binary(4, floats.subarray(4)), 400],
    ['a JSON length past the body', binary(8, floats, 9999), 400],
    ['a JSON length that is no number', binary(8, floats, 'many'), 400],
    ['a raw body for two inputs', raw('addsub', floats), 400],
    ['a raw body of part of a number', raw('scores', floats.subarray(1)), 400],
  ])('%s: the same refusal', async (_, request, status) => {
    for (const reply of await askBoth(request)) {
      expect([reply.status, reply.json]).toEqual([status, { error: expect.any(String) }]);
    }
  });

  const half = ['/v2/models/echo16/infer', { inputs: [{ ...x, datatype: 'FP16', shape: [2] }] }];
  test.each([
    ['a body that is not JSON', [SCORES, '{'], 400, 500],
    ['no "inputs"', [SCORES, { instances: [1] }], 400, 500],
    ['no shape', scores({ shape: undefined }), 400, 500],
    ['a negative size', scores({ shape: [-1, 2] }), 400, 500],
    ['more data than the shape', scores({ data: [1, 2, 3] }), 400, 500],
    ['less data than the shape', scores({ data: [1] }), 400, 500],
    ['text for a number', scores({ data: ['a', 2] }), 400, 500],
    [
      'a class count that is text',
      scores({}, { outputs: [{ name: 'y', parameters: { classification: 'a' } }] }),
      400,
      500,
    ],
    ['loading an unknown model', ['/v2/repository/models/absent/load', ''], 404, 500],
    ['unloading an unknown model', ['/v2/repository/models/absent/unload', ''], 404, 200],
    ['statistics of an unknown model', ['/v2/models/absent/stats'], 404, 400],
    ['a version that is no number', ['/v2/models/addsub/versions/stable'], 400, 404],
    ['FP16 in JSON', half, 200, 400],
    ['no rows', scores({ shape: [0, 2], data: [] }), 200, 400],
    ['a reserved parameter', scores({}, { parameters: { triton_x: 1 } }), 200, 400],
    ['shared memory', ['/v2/systemsharedmemory/status'], 501, 200],
    ['trace settings', ['/v2/trace/setting'], 501, 200],
    ['log settings', ['/v2/logging'], 501, 200],
  ])('%s: a listed difference', async (_, request, ours, triton) => {
    expect((await askBoth(request)).map(({ status }) => status)).toEqual([ours, triton]);
  });

  test('the index lists the same versions of a loaded model', async () => {
    const replies = await askBoth(['/v2/repository/index', '']);
    const [ours, triton] = replies.map(({ json }) => json.filter(({ name }) => name === 'addsub'));
    expect(ours).toEqual(triton);
    expect(ours).toHaveLength(2);
  });

  test('a float32 is printed with fewer digits, which read back as the same value', async () => {
    const replies = await askBoth(scores({ data: [0.1, 2] }));
    expect(replies.map(({ json }) => json.outputs[0].data[0])).toEqual([0.1, Math.fround(0.1)]);
  });

  test('binary_data_output holds for outputs that are named, as Triton documents but does not do', async () => {
    const replies = await askBoth(
      scores({}, { outputs: [{ name: 'y' }], parameters: { binary_data_output: true } }),
    );
    expect(replies.map(({ headers }) => headers.has('inference-header-content-length'))).toEqual([
      true,
      false,
    ]);
  });

  test('statistics have the same keys, and metrics the same nv_inference names', async () => {
    const blank = (text) =>
      JSON.parse(text, (key, value) =>
        key === 'batch_stats' ? value[0] : typeof value === 'number' ? 0 : value,
      );
    await askBoth(scores({}));
    const [ours, triton] = await askBoth(['/v2/models/scores/stats']);
    expect(blank(ours.text)).toEqual(blank(triton.text));

    const types = async (url) => (await call(url)).text.match(/^# TYPE nv_inference_.*/gm).sort();
    expect(await types(`${servers.ours.url}/metrics`)).toEqual(await types(servers.triton.metricsUrl));
  });
});

describe('explicit control', () => {
  const control = (model, action, parameters) =>
    servers.ours.call(`/v2/repository/models/${model}/${action}`, { parameters });

  test.each([
    { config: '{}', 'file:1/model.onnx': '' },
    { config: JSON.stringify({ model_operations: { op_library_filename: ['ops.so'] } }) },
  ])('lets no request bring code: %j', async (parameters) => {
    const { status, json } = await control('spare', 'load', parameters);
    expect([status, json.error]).toEqual([501, expect.stringContaining('it is code')]);
  });

  test("unloads an ensemble's steps when asked, and loads them with it", async () => {
    const stepIsReady = async () => (await servers.ours.call('/v2/models/addsub/ready')).status === 200;
    await control('pipeline', 'unload', { unload_dependents: true });
    expect(await stepIsReady()).toBe(false);
    await control('pipeline', 'load');
    expect(await stepIsReady()).toBe(true);
  });

  test('refuses to unload a step of a loaded ensemble, which Triton does', async () => {
    const [ours, triton] = await askBoth(['/v2/repository/models/addsub/unload', '']);
    expect([ours.status, triton.status]).toEqual([400, 200]);
    expect(ours.json.error).toContain('is a step of the ensemble "pipeline"');
  });
});
