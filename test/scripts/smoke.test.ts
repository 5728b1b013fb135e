import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, test } from '@jest/globals';
import { TensorlaneClient } from '../../client/index.ts';
import { stepsFor } from '../../scripts/smoke/steps.ts';
import { startAws } from '../support/aws.ts';
import { startDev } from '../support/dev.ts';
import { startMock } from '../support/gateway.ts';
import { smoke } from '../support/smoke.ts';

const leftovers = async (bucket) =>
  (await bucket.list('')).map(({ key }) => key).filter((key) => /^(models|batch\/(in|out|jobs))\//.test(key));

test('the smoke test passes on a sleeping dev, with its lane, and leaves no model or job behind', async () => {
  const dev = await startDev(['--asleep']);
  const { code, stdout } = await smoke(['--url', dev.url], dev.env);
  expect(stdout).not.toContain('FAILED');
  expect(stdout.match(/^ok /gm)).toHaveLength(19);
  expect(code).toBe(0);
  expect(await leftovers(dev.bucket)).toEqual([]);
});

test('a wrong answer fails the smoke test, which still deletes its model', async () => {
  const { endpoint, bucket, env } = await startAws();
  const liar = createServer((request, response) => {
    const info = { version: 1, endpoint, bucket: bucket.name };
    response.end(JSON.stringify(request.url === '/_dev' ? info : { predictions: [[2.5, 3, 4]] }));
  });
  await once(liar.listen(0, '127.0.0.1'), 'listening');
  const { code, stdout } = await smoke(['--url', `http://127.0.0.1:${liar.address().port}`], env);
  liar.close();
  expect(stdout).toMatch(/ok +a model is uploaded.*\nFAILED +the first prediction is right\n/);
  expect(code).toBe(1);
  expect(await leftovers(bucket)).toEqual([]);
});

test('a GPU fleet must hold each model on its GPU, and is not asked for a runtime that it left out', async () => {
  const gpuSteps = (resources) =>
    stepsFor({ outputs: { resources } }, false).fleet.filter(([name]) => name.includes('GPU'));
  expect(gpuSteps({ instanceTypes: ['c6i.xlarge'] })).toEqual([]);
  expect(gpuSteps({ instanceTypes: ['g5.xlarge'], extraRuntimes: ['tfjs'] })).toHaveLength(1);

  const { url } = await startMock((request) => {
    const kind = request.url === '/v2/models/m-tensorflow/config' ? 'KIND_GPU' : 'KIND_CPU';
    return JSON.stringify({ instance_group: [{ kind }] });
  });
  const [[, tensorFlow], [, onnx]] = gpuSteps({ instanceTypes: ['g5.xlarge'] });
  const state = { client: new TensorlaneClient({ url }), model: 'm' };
  await expect(tensorFlow(state)).resolves.toBeUndefined();
  await expect(onnx(state)).rejects.toThrow('on KIND_CPU');
});
