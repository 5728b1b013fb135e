import { expect, test } from '@jest/globals';
import { resultHeadOf } from '../../../contracts/fleet/queued-requests.ts';
import { ended, runOf } from '../../../contracts/jobs/rules.ts';
import { JobStore } from '../../../contracts/jobs/store.ts';
import { settleDeadLetter } from '../../../functions/dead-letters/settle.ts';
import { startAws } from '../../support/aws.ts';
import { createdEvent, dropFolder } from '../../support/jobs.ts';

const { bucket, calls } = await startAws();
const store = new JobStore(bucket);
const folder = dropFolder(bucket);

async function jobAt(path, fields) {
  await folder.drop(path, '1\n');
  const { record } = await store.update(await store.claim(`batch/in/${path}`), (job) => ({
    ...job,
    ...fields,
  }));
  return JSON.stringify({ version: 1, step: 'score', shard: 2, run: runOf(record), token: 't' });
}

test('a dropped file that no worker ever recorded ends as a failed job, announced once', async () => {
  await folder.drop('m/a b.csv', '1\n');
  const announced = [];
  for (let time = 0; time < 2; time++) {
    await settleDeadLetter(bucket, createdEvent('batch/in/m/a+b.csv'), async (job) => announced.push(job));
  }
  const job = await folder.record('m/a b.csv');
  expect(job).toMatchObject({ state: 'failed', reason: expect.stringContaining('took this job 8 times') });
  expect(announced).toEqual([job]);
});

test('an announcement that failed is made when the dead letter comes again', async () => {
  const letter = await jobAt('m/unheard', {});
  await expect(settleDeadLetter(bucket, letter, () => Promise.reject(new Error('down')))).rejects.toThrow(
    'down',
  );
  const announced = [];
  await settleDeadLetter(bucket, letter, async ({ name }) => announced.push(name));
  expect(announced).toEqual(['unheard']);
});

test("a shard's dead letter names the shard and the last error", async () => {
  await settleDeadLetter(
    bucket,
    await jobAt('m/big', { progress: { shards: 9, shardsDone: 8 }, lastError: 'Access Denied' }),
  );
  expect((await folder.record('m/big')).reason).toMatch(/shard 3 of 9 .* The last error was: Access Denied$/);
});

test('a job that has succeeded, or that came later, is left as it is', async () => {
  const letter = await jobAt('m/done', {});
  await store.update(await store.read('batch/in/m/done'), (job) =>
    ended(job, { state: 'succeeded' }, new Date()),
  );
  await settleDeadLetter(bucket, letter);
  expect((await folder.record('m/done')).state).toBe('succeeded');

  await folder.drop('m/done', '2\n');
  await store.claim('batch/in/m/done');
  await settleDeadLetter(bucket, letter);
  expect((await folder.record('m/done')).state).toBe('running');
});

test('a queued request gets a readable 500', async () => {
  await settleDeadLetter(bucket, createdEvent('requests/in/r1'));
  const result = await bucket.get('requests/out/r1');
  expect(resultHeadOf(result.Metadata).status).toBe(500);
  expect(JSON.parse(await result.Body.transformToString()).error).toMatch(/took this request \d+ times/);
});

test.each(['{"Event":"s3:TestEvent"}', 'not JSON', 'null', createdEvent('batch/in/m/_SUCCESS')])(
  '%s touches nothing',
  async (body) => {
    const before = calls.length;
    await settleDeadLetter(bucket, body);
    expect(calls.length).toBe(before);
  },
);
