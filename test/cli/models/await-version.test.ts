/** Which of a worker's faults end the wait of `push`. A real repository gives the status that is published. */
import { afterAll, expect, test } from '@jest/globals';
import { awaitVersion, NotServed } from '../../../cli/models/switch-version.ts';
import { descriptionKey } from '../../../contracts/aws/bucket-keys.ts';
import { NO_METRICS } from '../../../gpu-worker/platform/metrics.ts';
import { openRepository } from '../../../gpu-worker/repository/repository.ts';
import { reachBucketThrough } from '../../../gpu-worker/repository/stores/s3-store.ts';
import { startAws } from '../../support/aws.ts';
import { silentLog } from '../../support/job-driver.ts';

const { bucket } = await startAws();
reachBucketThrough(bucket);
await bucket.put('models/m/model.yaml', 'canery: 1');
const repository = await openRepository(
  { roots: [`s3://${bucket.name}/models`], models: [], pollSeconds: 0 },
  { log: silentLog, metrics: NO_METRICS },
);
afterAll(() => repository.stop());

const publish = (fields = {}) =>
  bucket.putJson(descriptionKey('m'), { version: 1, ...repository.status('m'), replies: {}, ...fields });
const wait = (before?) => awaitVersion(bucket, { name: 'm', version: 1, asDefault: true, before }, 0);

test('a fault that a worker found before the version came does not end the wait', async () => {
  await publish();
  await bucket.put('models/m/1/saved_model.pb', 'graph');
  await expect(wait()).rejects.toMatchObject({ kind: 'timeout' });
});

test('the same fault ends it at once when the worker has seen the version, whatever else is uploading', async () => {
  const before = repository.status('m');
  await repository.refresh();
  await publish();
  await bucket.put('models/m/2/_UPLOADING', '');
  await expect(wait(before)).rejects.toThrow('"canery" is not a setting');
});

test('a fault of the rollout record, which has been mended with no change to the files, does not', async () => {
  const reason = 'Any of its versions may have been rolled back.';
  await publish({ reason });
  await expect(wait({ ...repository.status('m'), reason })).rejects.toMatchObject({ kind: 'timeout' });
});

test('of a worker of release 0.1.0, which does not say what it has seen, only a new fault ends it', async () => {
  await publish({ filesRevision: undefined });
  await expect(wait({ reason: repository.status('m').reason })).rejects.toMatchObject({ kind: 'timeout' });
  await expect(wait()).rejects.toBeInstanceOf(NotServed);
});
