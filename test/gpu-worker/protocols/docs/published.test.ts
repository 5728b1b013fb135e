import { expect, test } from '@jest/globals';
import { descriptionKey, modelDocsKey } from '../../../../contracts/aws/bucket-keys.ts';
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

test('the gateway wakes a worker for a description only if it is asked to', async () => {
  const { call, wakes } = await startGateway();
  const { status, headers } = await call('/docs/models/half?wake=true');
  expect([status, headers.has('retry-after'), wakes()]).toEqual([503, true, 1]);
  expect((await call('/docs/models/half?version=two')).json.error).toContain('must be a whole number');
});

test('what release 0.1.0 published of a version that has since failed is not given out', async () => {
  const { aws, call } = await startGateway();
  const health = {
    name: 'half',
    versions: [{ version: 1, state: 'failed', reason: 'No weights.' }],
    labels: {},
  };
  expect((await call('/docs/status')).json.models).toEqual([{ ...health, versions: [] }]);
  await aws.bucket.putJson(modelDocsKey('half'), docs);
  await aws.bucket.putJson(descriptionKey('half'), { version: 1, ...health, replies: {}, writtenAt: 0 });
  expect((await call('/docs/models/half')).json.error).toContain('Version 1 failed to load: No weights.');
  expect((await call('/docs/status')).json).toEqual({ gateway: true, awake: false, models: [health] });
});

test('the page may connect only to its own server and to where uploads go', async () => {
  const { aws, call } = await startGateway();
  const { uploadUrl } = (await call('/v1/requests', { path: '/v1/models/half:predict', sizeBytes: 1 })).json;
  const prefix = `${new URL(uploadUrl).origin}/${aws.bucket.name}/requests/in/`;
  expect(uploadUrl.startsWith(prefix)).toBe(true);
  const policy = (await call('/docs')).headers.get('content-security-policy');
  expect(policy.split('; ')).toContain(`connect-src 'self' ${prefix}`);
});

test.each(['files', 'link', 'failures'])("a caller without credentials gets no job's %s", async (part) => {
  const { call } = await startGateway({ anonymous: true });
  expect((await call(`/v1/jobs/zd1rvnna7-bb892f/${part}`)).json.error).toContain(
    'for callers without credentials',
  );
});
