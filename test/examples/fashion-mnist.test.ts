import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { bestClass, readTestImages } from '../../scripts/fashion-mnist.ts';
import { openServable } from '../support/loaded-models.ts';
import { serve } from '../support/tensorlane.ts';

const client = (url) =>
  promisify(execFile)(packagePath('node_modules/.bin/tsx'), [
    packagePath('examples/fashion-mnist/client.ts'),
    url,
  ]);

test('the client draws a picture and prints its predicted and true class, or says that no server runs', async () => {
  const server = await serve([packagePath('examples/models')]);
  const { stdout } = await client(server.url);
  expect(stdout).toMatch(/^([ .:=+*#%@-]{56}\n){28}\nPredicted: [a-z -]+ \(\d+%\)\nTrue: +[a-z -]+\n$/);
  await server.stop();
  await expect(client(server.url)).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringContaining('npm start'),
  });
});

test("a convolution refuses an input of the wrong rank, whatever the processor's instructions", async () => {
  const server = await serve([packagePath('examples/models')], { env: { TF_ENABLE_ONEDNN_OPTS: undefined } });
  const body = { signature_name: 'raw', instances: [[1, 2, 3]] };
  expect((await server.call('/v1/models/fashion-mnist:predict', body)).status).toBe(400);
  expect(server.log()).not.toMatch(/oneDNN|Starting another/);
});

test('the model gets as many test images right as it does in Python', async () => {
  const { call } = await openServable(packagePath('examples/models/fashion-mnist/1'));
  const images = readTestImages();
  const data = new Float32Array(Buffer.concat(images.map(({ pixels }) => pixels))).map((grey) => grey / 255);
  const { probabilities } = await call({
    pixels: { dtype: 'float32', shape: [images.length, 28, 28, 1], data },
  });
  expect(images.filter(({ label }, index) => bestClass(probabilities[index]) === label)).toHaveLength(8886);
});
