/** Converted models are checked and run by Python's `onnx`, whose reference runtime really computes in float16. */
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { toHalfPrecision } from '../../../../gpu-worker/backends/onnx/rewrites.ts';
import { errorOf, GPU_MODELS } from '../../../support/gpu-models.ts';
import { recorded } from '../../../support/loaded-models.ts';
import { pythonProgram } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const CHECK_AND_RUN = `
import json, sys, numpy, onnx, onnx.reference
model = onnx.load(sys.argv[1])
onnx.checker.check_model(model, full_check=True)
types = {value.name: value.type.tensor_type.elem_type for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
half = [node.op_type for node in model.graph.node if node.op_type != 'Cast' and types.get(node.output[0]) == 10]
y, = onnx.reference.ReferenceEvaluator(model).run(['y'], {'x': numpy.array(json.load(sys.stdin), 'float32')})
print(json.dumps({'half': ' '.join(half), 'type': str(y.dtype), 'y': y.tolist()}))
`;

test.each([
  [
    'normalized',
    'a softmax',
    'Conv BatchNormalization Relu Clip MaxPool Split Concat GlobalAveragePool Reshape Gemm',
  ],
  ['attending', 'the adding of a mask', 'MatMul Transpose MatMul MatMul'],
  ['branching', 'a product of integers, and what a branch reads', 'MatMul'],
])('the model %s computes in float16, but for %s', (name, _, half) => {
  const file = join(scratchFolder(), 'model.onnx');
  writeFileSync(file, toHalfPrecision(readFileSync(join(GPU_MODELS, name, '1/model.onnx'))));
  const { x, y } = recorded(GPU_MODELS, name);
  const options = { input: JSON.stringify(x), encoding: 'utf8' };
  const result = JSON.parse(execFileSync(pythonProgram('tensorflow'), ['-c', CHECK_AND_RUN, file], options));
  expect(result).toMatchObject({ half, type: 'float32' });
  expect(errorOf(result.y, y)).toBeLessThan(0.01);
});
