import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import sharp from 'sharp';
import { fixtures } from '../../../support/python.ts';
import { eventually, scratchFolder, serve } from '../../../support/tensorlane.ts';

const small = fixtures('small-models');
const twins = join(fixtures('triton-twins'), 'tensorlane');
const emotion = join(fixtures('face-models'), 'repository/face-emotion');
const repository = scratchFolder();

function add(name, source, files = {}) {
  cpSync(join(source, '1'), join(repository, name, '1'), { recursive: true });
  for (const [file, content] of Object.entries(files)) {
    mkdirSync(dirname(join(repository, name, file)), { recursive: true });
    writeFileSync(join(repository, name, file), content);
  }
}
const configured = (name, source, config, files) =>
  add(name, join(small, source), { 'config.pbtxt': config, ...files });

function ensemble(name, step, outputType = 'FP32') {
  const tensors = `input { name: "in" data_type: TYPE_FP32 dims: -1 } output { name: "out" data_type: TYPE_${outputType} dims: -1 }`;
  mkdirSync(join(repository, name, '1'), { recursive: true });
  writeFileSync(
    join(repository, name, 'config.pbtxt'),
    `platform: "ensemble" ${tensors} ensemble_scheduling { step { model_version: -1 ${step} } }`,
  );
}
const wiring = (model, key = 'x') =>
  `model_name: "${model}" input_map { key: "${key}" value: "in" } output_map { key: "y" value: "out" }`;
const warmUp = (source) =>
  `max_batch_size: 4 model_warmup { name: "w" batch_size: 3 count: 2 inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 ${source} } } }`;

for (const name of ['half', 'scale', 'stats', 'vocab']) add(name, join(small, name));
add('echo16', join(twins, 'echo16'));
add('labelled', join(small, 'half'), {
  'model.yaml': 'labels: { stable: 1 }\nbatching: { max_batch_size: 2 }',
});
add('pictures', emotion, { 'model.yaml': 'image:' });
add('windows', join(twins, 'scores'), {
  'config.pbtxt': Buffer.from(
    '\ufeffoutput {\r\n name: "y"\r\n label_filename: "names.txt"\r\n}\r\n',
    'utf16le',
  ),
  'names.txt': '\ufeffcafé \r\ntea\r\n\r\n',
});
for (const [name, labels] of Object.entries({
  headed: 'label\na\nb\nc\nd\n',
  counted: 'a\n\nc\nd\n\n',
  blank: '',
})) {
  add(name, join(twins, 'addsub'), {
    'config.pbtxt': 'output { name: "sum" label_filename: "l" }',
    l: labels,
  });
}
configured(
  'columns',
  'half',
  'max_batch_size: 4 response_cache { enable: true } instance_group { kind: KIND_GPU }',
);
configured('hidden', 'stats', 'output { name: "y" }');
configured('warm-file', 'half', warmUp('input_data_file: "row"'), {
  'warmup/row': Buffer.from(Float32Array.of(1).buffer),
});
configured('warm-random', 'half', warmUp('random_data: true'));
configured(
  'impatient',
  'slow',
  `instance_group { count: 1 } dynamic_batching { default_queue_policy { allow_timeout_override: true } }`,
);
ensemble('chain', wiring('half'));
add('passing', join(small, 'half'));
ensemble('bereft', wiring('passing'));
ensemble(
  'outer',
  'model_name: "chain" input_map { key: "in" value: "in" } output_map { key: "out" value: "out" }',
);

configured('bad-name', 'half', 'input { name: "z" data_type: TYPE_FP32 }');
configured('bad-type', 'half', 'input { name: "x" data_type: TYPE_INT32 }');
configured('bad-dims', 'half', 'max_batch_size: 4 input { name: "x" dims: 1 }');
configured('bad-labels', 'half', 'output { name: "y" label_filename: "absent.txt" }');
configured('bad-warm-up', 'half', warmUp('input_data_file: "row"'), { 'warmup/row': 'ab' });
configured('bad-syntax', 'half', 'max_batch_size: 4\ninput {');
ensemble('bad-step', wiring('absent'));
ensemble('bad-key', wiring('half', 'in'));
ensemble('bad-wire', wiring('half'), 'INT32');

const server = {};
beforeAll(async () => {
  Object.assign(server, await serve([repository]));
});

const floats = (name, shape, data) => ({ name, datatype: 'FP32', shape, data });
const infer = (model, inputs, more) => server.call(`/v2/models/${model}/infer`, { inputs, ...more });
const outputsOf = async (...request) => {
  const { json } = await infer(...request);
  return json.outputs ?? json;
};

describe('a model with no config.pbtxt', () => {
  test('is described and called by its own shapes', async () => {
    expect((await server.call('/v2/models/half')).json).toEqual({
      name: 'half',
      versions: ['1'],
      platform: 'tensorflow_savedmodel',
      inputs: [{ name: 'x', datatype: 'FP32', shape: [-1] }],
      outputs: [{ name: 'y', datatype: 'FP32', shape: [-1] }],
    });
    expect(await outputsOf('half', [floats('x', [2], [2, 4])])).toEqual([floats('y', [2], [3, 4])]);
  });

  test("answers in columns when it is sent columns, as Triton's clients do", async () => {
    expect(await outputsOf('half', [floats('x', [2, 1], [2, 4])])).toEqual([floats('y', [2, 1], [3, 4])]);
  });

  test.each(['half', 'labelled/versions/stable'])('%s takes any number of rows', async (model) => {
    const data = Array.from({ length: 1000 }, (_, index) => index);
    expect(await outputsOf(model, [floats('x', [1000], data)])).toEqual([
      floats(
        'y',
        [1000],
        data.map((x) => x / 2 + 2),
      ),
    ]);
  });

  test.each([[[]], [[1]]])('takes a scalar with shape %j', async (shape) => {
    expect(await outputsOf('scale', [floats('x', [2], [1, 2]), floats('k', shape, [3])])).toEqual([
      floats('y', [2], [3, 6]),
    ]);
  });

  test('takes and gives half precision as plain JSON', async () => {
    const tensor = { datatype: 'FP16', shape: [2], data: [0.5, 1.5] };
    expect(await outputsOf('echo16', [{ name: 'x', ...tensor }])).toEqual([{ name: 'y', ...tensor }]);
  });

  test('writes NaN and the infinities as both peers do, and counts them', async () => {
    const body = '{"inputs":[{"name":"x","datatype":"FP32","shape":[3],"data":[NaN,Infinity,2]}]}';
    expect((await server.call('/v2/models/half/infer', body)).text).toContain('"data":[NaN,Infinity,3.0]');
    expect((await server.call('/metrics')).text).toMatch(/non_finite\w*\{model="half"\} 2$/m);
  });

  test('gives only the outputs that are asked for', async () => {
    const x = [floats('x', [1], [1])];
    expect(await outputsOf('stats', x)).toHaveLength(2);
    expect(await outputsOf('stats', x, { outputs: [{ name: 'y' }] })).toEqual([floats('y', [1], [2])]);
  });

  test('takes a text as the body, and JSON that is labelled as text', async () => {
    const asText = async (body) =>
      (await server.call('/v2/models/vocab/infer', body, { 'content-type': 'text/plain' })).json;
    expect((await asText('green')).outputs[0].data).toEqual([1]);
    expect(
      (await asText({ inputs: [{ name: 'x', datatype: 'BYTES', shape: [1], data: ['blue'] }] })).outputs[0]
        .data,
    ).toEqual([2]);
  });

  test('that prepares pictures gives one answer to a picture and to its pixels', async () => {
    const png = await sharp({ create: { width: 48, height: 48, channels: 3, background: 'white' } })
      .png()
      .toBuffer();
    const fromPicture = await server.call('/v2/models/pictures/infer', png, { 'content-type': 'image/png' });
    const fromPixels = await outputsOf('pictures', [
      floats('emotion-input_input', [1, 48, 48, 1], new Array(2304).fill(1)),
    ]);
    expect(fromPixels[0].shape).toEqual([1, 7]);
    expect(fromPicture.json.outputs).toEqual(fromPixels);
  });

  test('names its signatures when another is asked for', async () => {
    const { status, json } = await infer('half', [], { parameters: { signature_name: 'other' } });
    expect([status, json.error]).toEqual([400, expect.stringContaining('"serving_default"')]);
  });

  test('cannot be unloaded outside explicit control', async () => {
    expect((await server.call('/v2/repository/models/scale/unload', '')).status).toBe(503);
    expect((await server.call('/v2/models/scale/ready')).status).toBe(200);
  });
});

describe('a config.pbtxt', () => {
  test('makes one value a row into a column, as Triton does, and leaves /v1 alone', async () => {
    const { input } = (await server.call('/v2/models/columns/config')).json;
    expect(input).toMatchObject([{ dims: [1], reshape: { shape: [] } }]);
    expect(await outputsOf('columns', [floats('x', [2, 1], [2, 4])])).toEqual([floats('y', [2, 1], [3, 4])]);
    expect((await server.call('/v1/models/columns:predict', { instances: [2] })).json).toEqual({
      predictions: [3],
    });
  });

  test('hides the outputs that it does not list', async () => {
    const x = [floats('x', [1, 1], [1])];
    expect(await outputsOf('hidden', x)).toEqual([floats('y', [1, 1], [2])]);
    expect((await infer('hidden', x, { outputs: [{ name: 'limits' }] })).status).toBe(400);
  });

  test('and its labels read the same when Windows has saved them', async () => {
    const outputs = [{ name: 'y', parameters: { classification: 2 } }];
    expect((await outputsOf('windows', [floats('x', [1, 2], [2, 1])], { outputs }))[0].data).toEqual([
      '2.000000:0:café',
      '1.000000:1:tea',
    ]);
  });

  test('gets a warning when its labels are more or fewer than the classes', () => {
    expect(
      server
        .log()
        .match(/\w+\/config.pbtxt: the label file.*/g)
        .sort(),
    ).toEqual([
      'blank/config.pbtxt: the label file of output "sum" is empty',
      'headed/config.pbtxt: the label file of output "sum" has 5 lines for 4 classes. Its first line names class 0',
    ]);
  });

  test('has each setting without effect named in the log', () => {
    expect(server.log()).toContain('columns/config.pbtxt: response_cache.enable has no effect here');
    expect(server.log()).toContain('columns/config.pbtxt: instance_group.kind KIND_GPU has no effect here');
  });

  test.each(['warm-file', 'warm-random'])('%s runs its warm-up before any call', async (model) => {
    const [{ batch_stats }] = (await server.call(`/v2/models/${model}/stats`)).json.model_stats;
    expect(batch_stats).toMatchObject([{ batch_size: 3, compute_infer: { count: 2 } }]);
  });

  test('lets a request time out in the queue', async () => {
    const pending = async () =>
      /pending_request_count\{model="impatient".*\} 1/.test((await server.call('/metrics')).text);
    // On a loaded machine the first request may end before the second arrives, so try until they overlap.
    const refusal = await eventually(async () => {
      const first = infer('impatient', [floats('x', [1], [0.5])]);
      await Promise.race([first, eventually(pending, 500).catch(() => {})]);
      const [second] = await Promise.all([
        infer('impatient', [floats('x', [1], [0])], { parameters: { timeout: 1000 } }),
        first,
      ]);
      return second.status !== 200 && second;
    });
    expect([refusal.status, refusal.json.error]).toEqual([
      503,
      expect.stringContaining('Request timeout expired'),
    ]);
  });

  test('makes an ensemble, which may be a step of another, and which /v1 can call', async () => {
    expect(await outputsOf('outer', [floats('in', [2], [2, 4])])).toEqual([floats('out', [2], [3, 4])]);
    expect((await server.call('/v1/models/chain:predict', { instances: [2] })).json).toEqual({
      predictions: [3],
    });
  });

  test('makes an ensemble that is ready only while its steps are', async () => {
    const readiness = async () => (await server.call('/v2/models/bereft/ready')).status;
    expect(await readiness()).toBe(200);
    rmSync(join(repository, 'passing'), { recursive: true });
    await eventually(async () => (await readiness()) === 400);
    expect((await infer('bereft', [floats('in', [1], [2])])).status).toBe(503);
  });

  test.each([
    ['bad-name', `model input 'z' is not in the model, whose inputs are "x" float32 [-1]`],
    ['bad-type', 'has data_type TYPE_INT32, but in the model it is TYPE_FP32'],
    ['bad-dims', 'comes to shape [-1,1], but in the model it is [-1]'],
    ['bad-labels', 'cannot read label_filename "absent.txt"'],
    ['bad-warm-up', 'model_warmup "w" failed: input byte size mismatch'],
    ['bad-syntax', 'config.pbtxt:2:7: this "{" is never closed'],
    ['bad-step', "(step 'absent')"],
    ['bad-key', 'input_map has the key "in", but the inputs of half are "x"'],
    ['bad-wire', 'tensor "out" is FP32, but the output of that name is INT32'],
  ])('%s is not served, and callers are told why', async (model, reason) => {
    const { status, json } = await infer(model, []);
    expect([status, json.error]).toEqual([503, expect.stringContaining(reason)]);
    expect((await server.call(`/v2/models/${model}/ready`)).status).toBe(400);
  });
});

test("Triton's metrics count calls, rows and refusals by version", async () => {
  const read = async () => {
    const { text } = await server.call('/metrics');
    const value = (name) =>
      Number(text.match(new RegExp(`^nv_inference_${name}\\{model="stats",version="1"\\} (\\d+)`, 'm'))[1]);
    return ['request_success', 'request_failure', 'count', 'exec_count'].map(value);
  };
  const before = await read();
  await infer('stats', [floats('x', [3], [1, 2, 3])]);
  await infer('stats', [floats('x', [3], [1])]);
  expect((await read()).map((value, index) => value - before[index])).toEqual([1, 1, 3, 1]);
});
