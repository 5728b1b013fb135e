import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import sharp from 'sharp';
import { packagePath } from '../../../../contracts/installation.ts';
import { GpuHealth } from '../../../../gpu-worker/platform/gpu/health.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { failure, openServable, recorded } from '../../../support/loaded-models.ts';
import { serve } from '../../../support/tensorlane.ts';
import { expectSame, torchModels } from '../../../support/torch-models.ts';
import { torchPython } from '../../../support/torch-python.ts';

const models = await torchModels();
process.env.TENSORLANE_PYTHON = await torchPython();

const open = (name, options?) => openServable(join(models, name, '1'), options);
const signatureOf = ({ signatures }) => signatures.get('serving_default');
const spec = (name, shape, dtype = 'float32') => ({ name, dtype, shape });

test.each([
  ['dynamic', -1],
  ['fixed-1', 1],
  ['at-most-4', -1],
  ['gpu-export', -1],
  ['gpu-traced', -1],
  ['frozen', -1],
])("%s describes itself, is batched, and gives PyTorch's answers for seven rows", async (name, rows) => {
  const { inputs, outputs } = recorded(models, 'classifier');
  const servable = await open(name);
  expect(signatureOf(servable)).toMatchObject({
    inputs: [spec('features', [rows, 4])],
    outputs: [spec('output', [rows, 3])],
  });
  expect([servable.model.format, servable.model.device, servable.batched.size]).toEqual([
    'pytorch',
    'CPU',
    1,
  ]);
  expectSame(await servable.call(inputs), outputs);
});

test('tuples, dicts and keywords are named by the way to each tensor, and constants stay built in', async () => {
  const { inputs, outputs } = recorded(models, 'nested');
  const { parts_0, ...floats } = await (await open('nested')).call(inputs);
  expectSame({ ...floats, parts_0: parts_0.map(Number) }, outputs);
});

test.each(['tokens-export', 'tokens-traced', 'tokens-scripted'])(
  '%s takes any length, and refuses an index past its table before the model runs',
  async (name) => {
    const { inputs, outputs } = recorded(models, 'tokens');
    const servable = await open(name);
    expect(signatureOf(servable).inputs).toEqual([
      spec('input_ids', [-1, -1], 'int64'),
      spec('attention_mask', [-1, -1], 'int64'),
    ]);
    expectSame(await servable.call(inputs), outputs);
    await expect(servable.call({ input_ids: [[10]], attention_mask: [[1]] })).rejects.toMatchObject(
      failure('invalid', 'takes 0 to 9'),
    );
  },
);

test('types that NumPy or JSON lacks pass unchanged', async () => {
  const { call } = await open('types');
  // The bits of 1.5, and then of 3.
  expect(await call({ brain: [0x3fc0], half: [0x3e00], flag: [1], long: [2n ** 53n] })).toEqual({
    output_0: [0x4040],
    output_1: [0x4200],
    output_2: [0],
    output_3: [2n ** 53n + 1n],
  });
});

test('a script takes and gives lists of strings', async () => {
  expect(await (await open('words')).call({ words: ['cat', '犬'] })).toEqual({
    output_0: ['CAT', '犬'],
    output_1: [3n, 3n],
  });
});

describe('no answer is silently wrong', () => {
  test.each(['training-export', 'training-traced'])('%s is refused', async (name) => {
    await expect(open(name)).rejects.toMatchObject(
      failure('precondition', /as in training.*model\.eval\(\)/),
    );
  });

  test('a trace that would drop the rows past its second is given two at a time', async () => {
    expect(await (await open('each-row')).call({ x: [[1], [2], [3]] })).toEqual({ output: [[2], [4], [6]] });
  });

  test('an export whose rows depend on each other is never padded', async () => {
    const { call } = await open('centered');
    expect(await call({ x: [[1], [3]] })).toEqual({ output: [[-1], [1]] });
    await expect(call({ x: [[1]] })).rejects.toMatchObject(failure('invalid', '[2,1]'));
  });

  test("a model that keeps state sees none of the load's trials", async () => {
    const { call } = await open('counter');
    expect([await call({ x: [0] }), await call({ x: [0] })]).toEqual([{ output: [1] }, { output: [2] }]);
  });

  test('what a script takes is logged where it was guessed', async () => {
    expect((await open('scripted')).log.join()).toContain('By trial, it takes "features" float32 [-1, 4]');
  });

  test('a script that refuses every guess says what to write, and is served with that', async () => {
    await expect(open('picky')).rejects.toMatchObject(failure('precondition', 'load: {inputs: [{name: x,'));
    const declared = { inputs: [spec('x', [-1, -1])], outputs: [spec('y')] };
    const { call } = await open('picky', { declared });
    await expect(call({ x: [[1]] })).rejects.toMatchObject(failure('invalid', /^x must have 11 columns$/));
    expect(await call({ x: [Array(11).fill(1)] })).toEqual({ y: [Array(11).fill(1)] });
  });

  test.each([
    [[spec('b', [-1]), spec('c', [-1])], [spec('y')], 'Use its names, or its order'],
    [[spec('a', [-1])], [spec('y')], "must list each of the model's inputs once"],
    [
      [spec('a', [-1]), spec('b', [-1])],
      [spec('y', [-1], 'int32')],
      '"y" as int32, but in the model it is float32',
    ],
    [[spec('a', [-1]), spec('b', [-1])], [spec('y__2')], 'gives only'],
  ])('settings that do not fit fail the load: %#', async (inputs, outputs, message) => {
    await expect(open('arithmetic', { declared: { inputs, outputs } })).rejects.toMatchObject(
      failure('precondition', message),
    );
  });
});

describe('with settings', () => {
  const tensors = (names) => names.map((name) => `{name: "${name}" data_type: TYPE_FP32 dims: [1]}`).join();
  const triton = (name, head, inputs, outputs) => [
    join(models, name),
    '',
    { 'config.pbtxt': `${head} max_batch_size: 8 input [${tensors(inputs)}] output [${tensors(outputs)}]` },
  ];
  const [PLATFORM, BACKEND] = ['platform: "pytorch_libtorch"', 'backend: "pytorch"'];
  const PARAMETERS = `${BACKEND} parameters {key: "INFERENCE_MODE" value {string_value: "false"}}`;
  const imageSteps = 'image:\nclasses: {names: [a, b, c], top: 3}';
  const repository = configuredModels({
    index: triton('arithmetic', PLATFORM, ['INPUT__1', 'INPUT__0'], ['OUTPUT__1', 'OUTPUT__0']),
    names: triton('arithmetic', PARAMETERS, ['b', 'a'], ['total', 'difference']),
    order: triton('arithmetic', BACKEND, ['left', 'right'], ['minus', 'plus']),
    dict: triton('by-key', BACKEND, ['b', 'a'], ['sum__1']),
    'image-export': [join(models, 'image-export'), imageSteps],
    'image-scripted': [join(models, 'image-scripted'), imageSteps],
    text: [join(models, 'tokens-export'), 'text:'],
  });
  let server = {};
  beforeAll(async () => {
    server = await serve([repository]);
  });

  // The rules are those in the README of Triton's PyTorch backend. The model computes (a - b, a + b).
  test.each([
    ['index', { INPUT__0: 5, INPUT__1: 2 }, { OUTPUT__0: 3, OUTPUT__1: 7 }],
    // Triton takes outputs in the config's order, whatever a named tuple calls them.
    ['names', { a: 5, b: 2 }, { total: 3, difference: 7 }],
    ['order', { left: 5, right: 2 }, { minus: 3, plus: 7 }],
    ['dict', { a: 5, b: 2 }, { sum__1: 7 }],
  ])("Triton's naming by %s holds", async (model, given, expected) => {
    const inputs = Object.entries(given).map(([name, x]) => ({
      name,
      datatype: 'FP32',
      shape: [1, 1],
      data: [x],
    }));
    const { json } = await server.call(`/v2/models/${model}/infer`, { inputs });
    expect(json.error ?? Object.fromEntries(json.outputs.map(({ name, data }) => [name, data[0]]))).toEqual(
      expected,
    );
  });

  test.each(['image-export', 'image-scripted'])('%s takes an image, and names its classes', async (name) => {
    const create = { width: 50, height: 40, channels: 3, background: { r: 51, g: 51, b: 51 } };
    const { json } = await server.call(
      `/v1/models/${name}:predict`,
      await sharp({ create }).png().toBuffer(),
    );
    const ranked = recorded(models, 'image')
      .outputs.output[0].map((score, at) => [score, 'abc'[at]])
      .sort(([a], [b]) => b - a);
    expectSame(json, {
      predictions: [{ classes: ranked.map(([, label]) => label), scores: ranked.map(([score]) => score) }],
    });
  });

  test('an export takes text', async () => {
    const { inputs, outputs } = recorded(models, 'text');
    const { json } = await server.call('/v1/models/text:predict', { instances: inputs.text });
    expectSame(json, { predictions: outputs.logits });
  });
});

describe('what can be tried of the GPU without one', () => {
  test('a PyTorch that has no CUDA fails the load as a fault of the device', async () => {
    const gpu = { health: new GpuHealth({ required: true }), precision: 'tf32' };
    await expect(open('traced', { gpu })).rejects.toMatchObject(failure('device', 'was built without CUDA'));
  });

  test('the known answers, the sorting of errors and autocast hold on a CPU', () => {
    const script = packagePath('test/gpu-worker/backends/python/torch-gpu-cases.py');
    const env = { ...process.env, PYTHONPATH: packagePath('dist/python') };
    execFileSync(process.env.TENSORLANE_PYTHON, ['-B', script, models], { env, stdio: 'pipe' });
  });
});
