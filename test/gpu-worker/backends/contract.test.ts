import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { holdsModel } from '../../../gpu-worker/backends/load-model.ts';
import { failure, openServable, toLists, toTensor } from '../../support/loaded-models.ts';
import { fixtures } from '../../support/python.ts';
import { torchPython } from '../../support/torch-python.ts';

const models = fixtures('model-formats');
process.env.TENSORLANE_PYTHON = await torchPython();
const inPython = fixtures('torch-contract', process.env.TENSORLANE_PYTHON);
const folderOf = (name) => join(name === 'pt2' ? inPython : models, name);

/** Each computes y = x @ [1, 2] + 0.5 and z = relu(x). */
const FORMATS = {
  savedmodel: 'savedmodel',
  archive: 'savedmodel',
  graphdef: 'graphdef',
  onnx: 'onnx',
  'onnx-apart': 'onnx',
  'tfjs-graph': 'tfjs',
  'keras2-tfjs': 'tfjs',
  'keras3-tfjs': 'tfjs',
  'keras2-h5': 'keras',
  'keras3-h5': 'keras',
  'keras2-keras': 'keras',
  'keras3-keras': 'keras',
  'keras2-apart': 'keras',
  'keras3-apart': 'keras',
  pt2: 'pytorch',
};

const servables = {};
beforeAll(async () => {
  for (const name of Object.keys(FORMATS)) servables[name] = await openServable(join(folderOf(name), '1'));
});

describe.each(Object.entries(FORMATS))('%s', (name, format) => {
  const run = (x, outputs) => {
    const { model } = servables[name];
    return model.run(model.signatures.get('serving_default'), new Map([['x', x]]), outputs);
  };

  test('is found in its version folder, and not in the folder above', async () => {
    expect(await holdsModel(join(folderOf(name), '1'))).toBe(true);
    expect(await holdsModel(folderOf(name))).toBe(false);
  });

  test('describes itself', () => {
    const { model, batched } = servables[name];
    expect(model.format).toBe(format);
    expect(model.device).toMatch(/^(CPU$|GPU)/);
    expect(model.signatures.get('serving_default')).toMatchObject({
      inputs: [{ name: 'x', dtype: 'float32', shape: [-1, 2] }],
      outputs: [
        { name: 'y', dtype: 'float32' },
        { name: 'z', dtype: 'float32' },
      ],
    });
    expect([...batched]).toEqual(['serving_default']);
  });

  test('computes every output', async () => {
    // biome-ignore format: a table
    expect(await servables[name].call({ x: [[1, 1], [-2, 3]] })).toEqual({ y: [[3.5], [4.5]], z: [[1, 1], [0, 3]] });
  });

  test('gives only the outputs that are asked for', async () => {
    expect([...(await run(toTensor('float32', [[1, 1]]), ['z'])).keys()]).toEqual(['z']);
  });

  test('reads an input that is part of a larger buffer, and leaves it as it was', async () => {
    const whole = Float32Array.of(9, 9, -1, 2, 9, 9);
    const outputs = await run({ dtype: 'float32', shape: [1, 2], data: whole.subarray(2, 4) }, ['y', 'z']);
    expect(toLists(outputs.get('y'))).toEqual([[3.5]]);
    expect([...whole]).toEqual([9, 9, -1, 2, 9, 9]);
  });

  test('keeps runs apart, and fails one of the wrong shape alone, as invalid', async () => {
    const rows = Array.from({ length: 20 }, (_, index) => (index === 7 ? [1, 2, 3] : [index, 1]));
    const results = await Promise.allSettled(rows.map((row) => run(toTensor('float32', [row]), ['y'])));
    expect(results.map(({ value, reason }) => reason?.kind ?? value.get('y').data[0])).toEqual(
      rows.map((_, index) => (index === 7 ? 'invalid' : index + 2.5)),
    );
  });
});

test('closing a model leaves those that share its runtime working', async () => {
  const [closed, kept] = [0, 1].map((parity) =>
    Object.values(servables).filter((_, index) => index % 2 === parity),
  );
  await Promise.all(closed.map((servable) => servable.close()));
  for (const servable of kept) expect((await servable.call({ x: [[1, 1]] })).y).toEqual([[3.5]]);
  await expect(closed[0].call({ x: [[1, 1]] })).rejects.toMatchObject(failure('unavailable', 'unloaded'));
});

test.each(['savedmodel-types', 'onnx-types'])(
  '%s carries the extremes of every type unchanged',
  async (name) => {
    const values = {
      bool: [0, 1],
      // The bits of 1.5 and of -65504.
      float16: [0x3e00, 0xfbff],
      float32: [2 ** -149, Number.NaN, Number.NEGATIVE_INFINITY],
      float64: [Number.MAX_VALUE, 0.1],
      int8: [-128, 127],
      int16: [-32768, 32767],
      int32: [-(2 ** 31), 2 ** 31 - 1],
      int64: [-(2n ** 63n), 2n ** 53n + 1n],
      uint8: [0, 255],
      uint16: [0, 65535],
      uint32: [0, 2 ** 32 - 1],
      uint64: [0n, 2n ** 64n - 1n],
      string: ['', 'naïve 犬 🐕', 'long '.repeat(1000)],
    };
    const named = (prefix) =>
      Object.fromEntries(Object.entries(values).map(([dtype, list]) => [prefix + dtype, list]));
    const { call } = await openServable(join(models, name, '1'));
    expect(await call(named('in_'))).toEqual(named('out_'));
  },
);
