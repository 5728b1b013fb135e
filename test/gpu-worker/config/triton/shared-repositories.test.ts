import { readdirSync, readFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { parseTextFormat } from '../../../../gpu-worker/config/text-format/parse.ts';
import { configType } from '../../../../gpu-worker/config/triton/read-config.ts';
import { describeShared, testdata } from '../../../support/shared.ts';
import { serve } from '../../../support/tensorlane.ts';

function serving(...folders) {
  const server = {};
  beforeAll(async () => {
    Object.assign(server, await serve(folders.map((folder) => `--model-repository=${testdata(folder)}`)));
  });
  return server;
}

const FIRST = Array.from({ length: 32 }, (_, index) => index);
const SECOND = FIRST.map((value) => value % 5);

async function expectSumAndDifference(server, model, datatype, shape = [2, 16]) {
  const cast = datatype === 'BYTES' ? String : Number;
  const count = shape.reduce((a, b) => a * b);
  const inputs = [FIRST, SECOND].map((data, index) => ({
    name: `INPUT${index}`,
    datatype,
    shape,
    data: data.slice(0, count).map(cast),
  }));
  const { json } = await server.call(`/v2/models/${model}/infer`, { inputs });
  const expected = (sign) => FIRST.slice(0, count).map((value, index) => cast(value + sign * SECOND[index]));
  expect(json).toMatchObject({
    outputs: [
      { name: 'OUTPUT0', shape, data: expected(1) },
      { name: 'OUTPUT1', shape, data: expected(-1) },
    ],
  });
}

async function expectRefusal(server, model, reason) {
  const { status, json } = await server.call(`/v2/models/${model}`);
  expect([status, json.error]).toEqual([503, expect.stringMatching(reason)]);
  const index = (await server.call('/v2/repository/index', '')).json;
  expect(index.find(({ name }) => name === model)).toMatchObject({
    state: 'UNAVAILABLE',
    reason: expect.stringMatching(reason),
  });
}

const NO_FILES = /no version/i;

describeShared("Triton's example repositories", () => {
  describe.each([
    ['tensorflow', { inception_graphdef: NO_FILES }],
    [
      'onnx',
      {
        densenet_onnx: NO_FILES,
        inception_onnx: NO_FILES,
        simple_identity: NO_FILES,
      },
    ],
  ])('for %s', (runtime, refused) => {
    const server = serving(
      `triton/repository-${runtime}`,
      ...(runtime === 'tensorflow' ? ['face-models'] : []),
    );

    test.each([
      ['simple', 'INT32'],
      ['simple_int8', 'INT8'],
      ['simple_string', 'BYTES'],
    ])('%s adds and subtracts', (model, datatype) => expectSumAndDifference(server, model, datatype));

    test.each([
      ...Object.entries(refused),
      ['simple_sequence', /sequence_batching is not supported/],
      ['simple_dyna_sequence', /sequence_batching is not supported/],
    ])('%s says why it is not served', (model, reason) => expectRefusal(server, model, reason));

    if (runtime !== 'tensorflow') return;

    test('simple_identity echoes', async () => {
      const tensor = { datatype: 'BYTES', shape: [1, 3], data: ['a', '', '猫'] };
      const { json } = await server.call('/v2/models/simple_identity/infer', {
        inputs: [{ name: 'INPUT0', ...tensor }],
      });
      expect(json.outputs).toEqual([{ name: 'OUTPUT0', ...tensor }]);
    });

    test.each([
      ['face-bokeh', NO_FILES],
      ['face-emotion', /variables\.data-00000-of-00001/],
    ])("%s, a real user's model, says which files it lacks", (model, reason) =>
      expectRefusal(server, model, reason),
    );
  });
});

describeShared('a config that is partial or missing', () => {
  describe.each(['savedmodel', 'onnx'])('for %s', (format) => {
    const folder = `triton/autocomplete-${format}`;
    const server = serving(folder);

    /** All but what depends on the machine, with tensors in any order. */
    const essentials = (config) => ({
      ...Object.fromEntries(
        ['name', 'platform', 'backend', 'default_model_filename', 'version_policy'].map((key) => [
          key,
          config[key],
        ]),
      ),
      maxBatchSize: config.max_batch_size ?? 0,
      preferred: config.dynamic_batching?.preferred_batch_size,
      tensors: [...config.input, ...config.output]
        .map(({ name, data_type, dims }) => `${name} ${data_type} ${dims}`)
        .sort(),
    });

    test('is completed as Triton completes it, and the model answers', async () => {
      const models = readdirSync(testdata(folder));
      expect(models).toContain('no_config');
      for (const model of models) {
        const expected = parseTextFormat(
          configType(),
          readFileSync(testdata(folder, model, 'expected')),
          model,
        );
        expect(essentials((await server.call(`/v2/models/${model}/config`)).json)).toEqual(
          essentials(expected),
        );
        await expectSumAndDifference(server, model, 'INT32', model === 'no_config_no_batch' ? [16] : [2, 16]);
      }
    });

    test('puts no limit on rows', async () => {
      const inputs = ['INPUT0', 'INPUT1'].map((name) => ({
        name,
        datatype: 'INT32',
        shape: [300, 16],
        data: new Array(4800).fill(3),
      }));
      const { json } = await server.call('/v2/models/no_config/infer', {
        inputs,
        outputs: [{ name: 'OUTPUT0' }],
      });
      expect(json.outputs).toEqual([
        { name: 'OUTPUT0', datatype: 'INT8', shape: [300, 16], data: new Array(4800).fill(6) },
      ]);
    });
  });
});
