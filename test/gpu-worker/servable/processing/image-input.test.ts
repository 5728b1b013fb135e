import { availableParallelism } from 'node:os';
import { expect, test } from '@jest/globals';
import { imageInput } from '../../../../gpu-worker/servable/processing/image-input.ts';

async function usefulRows(side, onGpu) {
  const inputs = [{ name: 'x', dtype: 'float32', shape: [-1, side, side, 3] }];
  const step = await imageInput({ name: 'serving_default', inputs, outputs: [] }, {}, onGpu);
  return (await step.prepareOne(step.samples[0])).usefulRows;
}

test('a CPU takes 65,536 pixels for each core in one run, and a GPU has no such limit', async () => {
  expect(await usefulRows(64, false)).toBe(16 * availableParallelism());
  expect(await usefulRows(64, true)).toBeUndefined();
});
