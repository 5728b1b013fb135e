import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, test } from '@jest/globals';
import { startAws } from '../support/aws.ts';
import { startDev } from '../support/dev.ts';
import { smoke } from '../support/smoke.ts';

const leftovers = async (bucket) =>
  (await bucket.list('')).map(({ key }) => key).filter((key) => /^(models|batch\/(in|out|jobs))\//.test(key));

test('the smoke test passes on a sleeping dev, and leaves no model or job behind', async () => {
  const dev = await startDev(['--asleep']);
  const { code, stdout } = await smoke(['--url', dev.url], dev.env);
  expect(stdout).not.toContain('FAILED');
  expect(stdout.match(/^ok /gm)).toHaveLength(10);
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
