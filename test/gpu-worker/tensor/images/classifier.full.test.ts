import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { fitImage } from '../../../../gpu-worker/tensor/images/fit-image.ts';
import { planImage } from '../../../../gpu-worker/tensor/images/image-plan.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { fixtures } from '../../../support/python.ts';
import { photographs } from '../../../support/task-answers.ts';
import { serve } from '../../../support/tensorlane.ts';
import { torchPython } from '../../../support/torch-python.ts';

const folder = fixtures('timm-classifier', await torchPython(), [photographs()]);
const read = (name) => readFileSync(join(folder, name));
const { scores, crops } = JSON.parse(read('expected.json'));

let server;
beforeAll(async () => {
  server = await serve([configuredModels({ resnet: [join(folder, 'resnet')] })]);
});

test.each(Object.keys(scores))("ResNet-18's scores for %s are within 0.01 of timm's", async (name) => {
  const [answer] = (await server.call('/v1/models/resnet:predict', read(name))).json.predictions;
  const differences = answer.classes.map((index, at) => Math.abs(answer.scores[at] - scores[name][index]));
  expect(differences).toHaveLength(1000);
  expect(Math.max(...differences)).toBeLessThan(0.01);
});

test('a crop has the pixels that timm or transformers gives', async () => {
  for (const [number, settings] of crops.entries()) {
    const input = { name: 'pixels', dtype: 'float32', shape: [-1, 3, -1, -1] };
    const plan = planImage(input, { ...settings, resize: 'crop', interpolation: 'bicubic' });
    const { data } = (await fitImage(read(`${number}.png`), plan)).tensor;
    const pixels = new Float32Array(new Uint8Array(read(`${number}.pixels`)).buffer);
    const total = pixels.reduce((sum, value, at) => sum + Math.abs(value - data[at]), 0);
    expect([number, (255 * total) / pixels.length]).toEqual([number, expect.closeTo(0, 1)]);
  }
});
