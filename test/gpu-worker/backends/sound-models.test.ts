/** Sound models that are awkward to call load, and answer as arithmetic says. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { configuredModels } from '../../support/configured-models.ts';
import { startDev } from '../../support/dev.ts';
import { fixtures } from '../../support/python.ts';
import { scratchFolder, serve, tensorlane } from '../../support/tensorlane.ts';

const models = fixtures('sound-models');
const AS_THEY_ARE =
  `weight optional sequence scaled frozen onnx-as-pb misnamed batch1 batch4 centred reshaped misdeclared
  sparse sparse-tf1 ragged-tf1 zipmap only-maps`.split(/\s+/);

const tritonTensor = (name, dims, more = '') =>
  `{ name: "${name}" data_type: TYPE_FP32 dims: [${dims}] ${more} }`;
const tritonConfig = (inputs, dims) => ({
  'config.pbtxt': `max_batch_size: 0 input [${inputs}] output [${tritonTensor('y', dims)}]`,
});

let server;
beforeAll(async () => {
  const repository = configuredModels({
    ...Object.fromEntries(AS_THEY_ARE.map((name) => [name, [join(models, name)]])),
    'weight-triton': [
      join(models, 'weight'),
      '',
      tritonConfig([tritonTensor('x', [2]), tritonTensor('b', [2], 'optional: true')], [2]),
    ],
    'batch4-triton': [join(models, 'batch4'), '', tritonConfig([tritonTensor('x', [4, 2])], [4, 2])],
    probabilities: [join(models, 'zipmap'), 'load: {map_outputs: true}'],
  });
  server = await serve([repository]);
});

const predict = async (name, body) => (await server.call(`/v1/models/${name}:predict`, body)).json;
async function infer(name, tensors) {
  const inputs = Object.entries(tensors).map(([key, data]) => ({
    name: key,
    datatype: 'FP32',
    shape: Array.isArray(data[0]) ? [data.length, data[0].length] : [data.length],
    data: data.flat(),
  }));
  const { json } = await server.call(`/v2/models/${name}/infer`, { inputs });
  return json.outputs?.[0].data ?? json.error;
}
const inputNames = async (name) =>
  (await server.call(`/v2/models/${name}`)).json.inputs.map((input) => input.name);
const rowsOf = (count) => Array.from({ length: count }, (_, row) => [2 * row + 1, 2 * row + 2]);
const doubled = (rows) => rows.map((row) => row.map((value) => 2 * value));

describe('an input that may be left out', () => {
  test.each([
    ['weight', [11, 22]],
    ['weight-triton', [11, 22]],
    ['optional', [1, 2]],
  ])('of %s counts when it is sent, in every form of request', async (name, without) => {
    const [x, b] = [
      [1, 2],
      [100, 200],
    ];
    expect([await infer(name, { x }), await infer(name, { x, b })]).toEqual([without, [101, 202]]);
    expect(await predict(name, { inputs: { b, x } })).toEqual({ outputs: [101, 202] });
    expect(await predict(name, { inputs: { x, b: null } })).toEqual({ outputs: without });
    expect(
      await predict(name, {
        instances: [
          { x: 1, b: 100 },
          { x: 2, b: 200 },
        ],
      }),
    ).toEqual({ predictions: [101, 202] });
    expect(await predict(name, { instances: x })).toEqual({ predictions: without });
  });

  test('is published only where a config lists it, so that a model keeps the inputs that it had', async () => {
    expect([await inputNames('weight'), await inputNames('weight-triton')]).toEqual([['x'], ['x', 'b']]);
  });

  test.each(['scaled', 'frozen'])(
    "takes the graph's own default in the TensorFlow model %s",
    async (name) => {
      expect(await predict(name, { inputs: { x: [1, 2] } })).toEqual({ outputs: [3, 6] });
      expect(await predict(name, { inputs: { x: [1, 2], k: 10 } })).toEqual({ outputs: [10, 20] });
      expect(
        await predict(name, {
          instances: [
            { x: 1, k: 10 },
            { x: 2, k: 10 },
          ],
        }),
      ).toEqual({ predictions: [10, 20] });
    },
  );

  test('is no excuse for a model that no call could suit, which fails its load', async () => {
    expect((await server.call('/v2/models/sequence/ready')).status).not.toBe(200);
    expect((await predict('sequence', { inputs: [1] })).error).toMatch(
      /failed to load: .*"x" is a sequence or a map/,
    );
  });
});

describe('a fixed batch size', () => {
  test.each(['batch1', 'batch4', 'batch4-triton', 'reshaped'])(
    'of %s takes any number of rows, alone or together',
    async (name) => {
      const calls = [1, 2, 3, 4, 5, 9].map(rowsOf);
      const answers = await Promise.all(calls.map((instances) => predict(name, { instances })));
      expect(answers).toEqual(calls.map((rows) => ({ predictions: doubled(rows) })));
    },
  );

  test("takes them from Triton's clients too, unless its config states the size", async () => {
    expect(await infer('batch1', { x: rowsOf(2) })).toEqual([2, 4, 6, 8]);
    expect(await infer('batch4-triton', { x: rowsOf(2) })).toContain('Expected [4,2], got [2,2]');
  });

  test.each(['batch1', 'batch4'])('of %s scores a file of any length', async (name) => {
    const input = `x_0,x_1\n${rowsOf(6).join('\n')}\n`;
    const file = join(scratchFolder(), 'rows.csv');
    writeFileSync(file, input);
    const { code, stdout } = await tensorlane(['predict', join(models, name), file]);
    expect([
      code,
      stdout
        .trimEnd()
        .split('\n')
        .map((line) => JSON.parse(line).prediction),
    ]).toEqual([0, doubled(rowsOf(6))]);
  });

  test.each([
    ['centred', { instances: rowsOf(3) }],
    ['weight', { instances: [1, 2, 3] }],
  ])('is never padded for %s, whose rows depend on their neighbours or their place', async (name, body) => {
    expect((await predict(name, body)).error).toMatch(/has shape \[3.*takes \[[42]/);
  });

  test('that the graph does not keep to leaves its answers as they were', async () => {
    expect(await predict('misdeclared', { instances: rowsOf(2) })).toEqual({
      predictions: [
        [-1, -1],
        [1, 1],
      ],
    });
  });
});

const INDICES = [
  [0, 1],
  [1, 0],
  [1, 3],
];
test.each([
  ['sparse', { x: INDICES, x_1: [1, 2, 3], x_2: [2, 4] }],
  ['sparse-tf1', { 'x/indices': INDICES, 'x/values': [1, 2, 3], 'x/dense_shape': [2, 4] }],
  ['ragged-tf1', { 'x/0': [1, 2, 3], 'x/1': [0, 1, 3] }],
])('the model %s takes the dense tensors that its input is made of', async (name, inputs) => {
  expect(await predict(name, { inputs })).toEqual({ outputs: [1, 5] });
});

test("a file's format is told from its bytes", async () => {
  expect(server.log()).toContain('Loaded frozen version 1 (graphdef)');
  expect(await predict('onnx-as-pb', { instances: [4] })).toEqual({ predictions: [8] });
  expect((await predict('misnamed', { instances: [4] })).error).toContain('Call it saved_model.pb');
});

describe("scikit-learn's list of maps", () => {
  // The logistic function of 0.680676 * (3 + 3) - 2.0420263.
  const PROBABILITIES = [expect.closeTo(0.11486, 5), expect.closeTo(0.88514, 5)];
  const WHOLE = { predictions: [{ output_label: 'yes', output_probability: PROBABILITIES }] };
  const instances = [[3, 3]];

  test('is served as a tensor where the settings ask, or where there is nothing else', async () => {
    expect(await predict('probabilities', { instances })).toEqual(WHOLE);
    expect(await predict('only-maps', { instances })).toEqual({ predictions: [PROBABILITIES] });
    expect(server.log()).toContain('whose columns are the classes "no", "yes"');
  });

  test('leaves the answer of a model that 0.1.0 served as it was, and the status says so', async () => {
    expect(await predict('zipmap', { instances })).toEqual({ predictions: ['yes'] });
    expect((await server.call('/v1/models/zipmap')).json.model_version_status).toMatchObject([
      {
        state: 'AVAILABLE',
        status: {
          error_code: 'OK',
          error_message: expect.stringMatching(/"output_probability" is ignored.*map_outputs/),
        },
      },
    ]);
  });

  test('is turned on by push for a new model and its later versions, and not for one that has callers', async () => {
    const dev = await startDev();
    async function pushAndAsk(name, path) {
      expect(await tensorlane(['push', path, '--name', name], { env: dev.env })).toMatchObject({ code: 0 });
      return (await dev.call(`/v1/models/${name}:predict`, { instances })).json;
    }
    const withSettings = join(
      configuredModels({ m: [join(models, 'zipmap/1'), '# Mine.\nstrict_json: true\n'] }),
      'm',
    );
    expect(await pushAndAsk('fresh', join(models, 'zipmap'))).toEqual(WHOLE);
    expect(await pushAndAsk('fresh', withSettings)).toEqual(WHOLE);
    const stored = await (await dev.bucket.get('models/fresh/2/model.yaml')).Body.transformToString();
    expect(stored).toBe('# Mine.\nstrict_json: true\nload:\n  map_outputs: true\n');

    await dev.upload(join(models, 'zipmap'), 'models/old');
    expect(await pushAndAsk('old', join(models, 'zipmap'))).toEqual({ predictions: ['yes'] });
  });
});
