import { expect, test } from '@jest/globals';
import { modelDocsKey } from '../../../../contracts/bucket-keys.ts';
import { startGateway } from '../../../support/gateway.ts';

const docs = { schemaVersion: 1, name: 'half', version: 1, format: 'savedmodel', tags: [], signatures: [] };

test('the gateway describes a model from the bucket, and wakes no worker for it', async () => {
  const { aws, call, wakes } = await startGateway();
  expect((await call('/docs/models/half')).json.error).toMatch(
    /No worker has loaded it yet.*tensorlane wake/,
  );
  expect((await call('/docs/models/hafl')).status).toBe(404);

  await aws.bucket.putJson(modelDocsKey('half'), docs);
  expect((await call('/docs/models/half')).json).toEqual(docs);
  expect(Object.keys((await call('/openapi.json')).json.paths)).toContain('/v1/models/half:predict');
  expect(wakes()).toBe(0);
});

test('a worker that is up describes a model that has never been loaded', async () => {
  const { addWorker, call } = await startGateway();
  const { requests } = await addWorker(() => JSON.stringify(docs));
  expect(Object.keys((await call('/openapi.json?model=half')).json.paths)).toContain(
    '/v1/models/half:predict',
  );
  expect(requests.map(({ url }) => url)).toEqual(['/docs/models/half']);
});
