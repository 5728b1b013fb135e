import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import protobuf from 'protobufjs';
import { makeModel, makeNode, makeValue } from '../../../../gpu-worker/backends/onnx/onnx-file.ts';
import { failure, openServable, toTensor } from '../../../support/loaded-models.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const models = fixtures('model-formats');

let oddities = {};
beforeAll(async () => {
  oddities = await openServable(join(models, 'onnx-oddities/1'));
});

test('a scalar and a tensor of unknown rank are told apart', () => {
  const { inputs } = oddities.signatures.get('serving_default');
  expect(inputs.map(({ shape }) => shape)).toEqual([[-1, 2], [], undefined]);
});

test("scikit-learn's list of maps is left out with a warning, and the other outputs are served", async () => {
  expect(oddities.log).toContainEqual(expect.stringMatching(/"classes" is ignored.*map_outputs/));
  expect(await oddities.call({ x: [[0, 255]], k: 2, anything: [[[7]]] })).toEqual({
    y: [[0, 510]],
    same: [[[7]]],
  });
});

test('a model that quantizes by the range of its whole batch is never batched', () => {
  expect(oddities.batched.size).toBe(0);
  expect(oddities.log).toContainEqual(expect.stringContaining('mixes rows (DynamicQuantizeLinear)'));
});

test.each([[[0xff, 0xfe]], [[0x61, 0, 0x62]]])(
  'the bytes %j are refused as a string, not altered',
  async (bytes) => {
    const { call, signatures } = await openServable(join(models, 'onnx-types/1'));
    const inputs = Object.fromEntries(
      signatures.get('serving_default').inputs.map(({ name }) => [name, [0]]),
    );
    const binary = { ...toTensor('string', ['']), data: [Buffer.from(bytes)] };
    await expect(call({ ...inputs, in_string: binary })).rejects.toMatchObject(
      failure('invalid', 'Element 0 of input "in_string" is binary'),
    );
  },
);

test('a text pipeline folds case where the English locale that it asks for is not installed', async () => {
  // AttributeProto: name (field 1), string value (field 4), and type STRING (field 20).
  const attribute = protobuf.Writer.create()
    .uint32(10)
    .string('case_change_action')
    .uint32(34)
    .string('LOWER')
    .uint32(160)
    .int32(3)
    .finish();
  const file = join(scratchFolder(), 'model.onnx');
  const graph = {
    name: 'lower',
    nodes: [{ ...makeNode('StringNormalizer', ['x'], 'y'), attributes: [attribute] }],
    initializers: [],
    inputs: [makeValue('x', 'string', [-1])],
    outputs: [makeValue('y', 'string', [-1])],
  };
  writeFileSync(file, makeModel(graph));
  const { call } = await openServable(file);
  expect(await call({ x: ['ÉTÉ', 'Sun'] })).toEqual({ y: ['été', 'sun'] });
});
