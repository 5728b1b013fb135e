import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { recordForOwnGraph, stepsFromFiles } from '../../../../gpu-worker/repository/export/own-steps.ts';
import { axesOf } from '../../../../gpu-worker/tensor/images/geometry.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';
import { torchPython } from '../../../support/torch-python.ts';

const { detrSizes } = JSON.parse(
  readFileSync(join(fixtures('export-models', await torchPython()), 'expected.json')),
);

function stepsOf(task, files) {
  const folder = scratchFolder();
  for (const [name, json] of Object.entries(files)) writeFileSync(join(folder, name), JSON.stringify(json));
  return stepsFromFiles(task, folder);
}

/** The height and width to which the processor's settings resize an image, before any crop. */
async function resizer(processor) {
  const file = { do_resize: true, resample: 3, ...processor };
  const { image } = await stepsOf('image-classification', { 'preprocessor_config.json': file });
  return (height, width) => {
    const { x, y } = axesOf(width, height, {
      resize: 'stretch',
      ...image,
      cropFraction: image.crop_fraction,
    });
    return [y.resized, x.resized];
  };
}

test("a shortest and a longest edge give transformers' sizes", async () => {
  const resize = await resizer({ size: { shortest_edge: 800, longest_edge: 1333 } });
  expect(detrSizes.map(([size]) => [size, resize(...size)])).toEqual(detrSizes);
});

test('the short side before a centre crop has exactly its stated length', async () => {
  for (let short = 224; short < 300; short++) {
    const crop = { do_center_crop: true, crop_size: { height: 224, width: 224 } };
    expect((await resizer({ size: { shortest_edge: short }, ...crop }))(500, 500)).toEqual([short, short]);
  }
});

test('a resize that no step copies is refused', async () => {
  const stretchAndCrop = {
    size: { height: 256, width: 256 },
    do_center_crop: true,
    crop_size: { height: 224, width: 224 },
  };
  await expect(resizer(stretchAndCrop)).rejects.toThrow('cannot copy');
  await expect(resizer({ size: 224 })).rejects.toThrow('cannot copy');
});

test.each([
  [{ id2label: { 0: 'a', 1: 'b' } }, 'softmax'],
  [{ id2label: { 0: 'a', 1: 'b' }, problem_type: 'multi_label_classification' }, 'sigmoid'],
  [{ id2label: { 0: 'a' } }, 'sigmoid'],
  [{ id2label: { 0: 'a' }, problem_type: 'regression' }, 'none'],
])('a classifier with %j has the activation %s', async (config, activation) => {
  expect((await stepsOf('text-classification', { 'config.json': config })).classes.activation).toBe(
    activation,
  );
});

test.each([
  ['ViTImageProcessor', ['image', 'classes']],
  ['EfficientNetImageProcessor', []],
])('with no original to compare with, a graph beside a %s gets the steps %j', async (type, names) => {
  const folder = scratchFolder();
  const processor = {
    image_processor_type: type,
    do_resize: true,
    resample: 2,
    size: { height: 8, width: 8 },
  };
  writeFileSync(join(folder, 'preprocessor_config.json'), JSON.stringify(processor));
  const { steps = {} } = await recordForOwnGraph('image-classification', folder);
  expect(Object.keys(steps)).toEqual(names);
});
