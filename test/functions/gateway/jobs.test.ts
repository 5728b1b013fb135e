import { expect, test } from '@jest/globals';
import { httpStatusOf } from '../../../contracts/errors.ts';
import { JobStore } from '../../../contracts/jobs/store.ts';
import { jobsRoute } from '../../../functions/gateway/jobs.ts';
import { startAws } from '../../support/aws.ts';

const aws = await startAws();
const store = new JobStore(aws.bucket);

async function submit(path, body = '1\n') {
  await aws.bucket.put(`batch/in/${path}`, body);
  return (await store.claim(`batch/in/${path}`)).record;
}

async function call(method, target) {
  const { pathname: path, searchParams: query } = new URL(target, 'http://gateway.test');
  try {
    const { status, body } = await jobsRoute({ method, path, query }, { bucket: aws.bucket });
    return { status, ...JSON.parse(body) };
  } catch (error) {
    return { status: httpStatusOf(error), error: error.message };
  }
}

const names = ({ jobs }) => jobs.map(({ name }) => name).join(' ');

test('jobs are listed newest first, in pages, by model and by state', async () => {
  expect(await call('GET', '/v1/jobs')).toEqual({ status: 200, jobs: [] });
  const jobs = [];
  for (const path of ['a/1', 'b/2', 'a/3', 'b/4', 'a/5']) jobs.push(await submit(path));
  await store.cancel(jobs[1].id);

  const first = await call('GET', '/v1/jobs?limit=3');
  const second = await call('GET', `/v1/jobs?limit=3&after=${first.next}`);
  expect([names(first), names(second), second.next]).toEqual(['5 4 3', '2 1', undefined]);
  expect(names(await call('GET', '/v1/jobs?model=a&limit=2'))).toBe('5 3');
  expect(names(await call('GET', '/v1/jobs/?state=failed&limit=1'))).toBe('2');
});

test('a cancelled job is retried by a write that queues a message', async () => {
  const { id } = await submit('c/data');
  expect(await call('POST', `/v1/jobs/${id}:retry`)).toMatchObject({ status: 409 });
  const stopped = { status: 200, state: 'failed', cancelled: true };
  expect(await call('POST', `/v1/jobs/${id}:cancel`)).toMatchObject(stopped);
  expect(await call('POST', `/v1/jobs/${id}%3Acancel`)).toMatchObject(stopped);

  const queued = aws.queues.batch.depth().visible;
  await call('POST', `/v1/jobs/${id}:retry`);
  expect(await call('GET', `/v1/jobs/${id}`)).toMatchObject({
    id,
    state: 'running',
    stage: 'queued',
    attempt: 2,
  });
  expect(aws.queues.batch.depth().visible).toBe(queued + 1);
});

test('a job that was replaced says by which, and cancelling it leaves the new one alone', async () => {
  const [old, next] = [await submit('d/data', '1\n'), await submit('d/data', '2\n')];
  expect(await call('POST', `/v1/jobs/${old.id}:cancel`)).toEqual({
    status: 404,
    error: expect.stringContaining(`replaced by job ${next.id}`),
  });
  expect((await call('GET', '/v1/jobs?model=d')).jobs).toMatchObject([
    { id: next.id, state: 'running', replaces: old.id },
  ]);
});

test.each([
  ['GET', '/v1/jobs/zzzzzzzzz-000000', 404, 'There is no job'],
  ['GET', '/v1/jobs/..%2Fin%2Fa%2F1', 404, 'There is no job'],
  ['POST', '/v1/jobs/x:pause', 404, ':cancel and :retry'],
  ['GET', '/v1/jobs/x:cancel', 405, 'takes POST'],
  ['POST', '/v1/jobs', 405, 'batch/in/<model>/'],
  ['GET', '/v1/jobs?limit=1000', 400, 'from 1 to 100'],
  ['GET', '/v1/jobs?state=done', 400, 'running, succeeded, failed'],
  ['GET', '/v1/jobs?after=2', 400, '"next"'],
])('%s %s is refused with %i', async (method, target, status, text) => {
  expect(await call(method, target)).toEqual({ status, error: expect.stringContaining(text) });
});

test('other paths are left to other routes', () => {
  expect(jobsRoute({ method: 'GET', path: '/v1/jobsite' }, {})).toBeUndefined();
});

test('a record that is from a later release, or damaged, is named and hides no other job', async () => {
  const [, later, damaged] = [await submit('e/before'), await submit('e/later'), await submit('e/damaged')];
  await submit('e/after');
  await aws.bucket.putJson('batch/out/e/later.job.json', { ...later, schemaVersion: 2 });
  await aws.bucket.put(`batch/jobs/${damaged.id}`, '{');
  const list = await call('GET', '/v1/jobs?model=e');
  expect([list.status, names(list)]).toEqual([200, 'after before']);
  expect(list.unreadable).toEqual([
    { id: damaged.id, reason: expect.stringContaining('is damaged') },
    { id: later.id, reason: expect.stringContaining('from a later release') },
  ]);
  expect((await call('GET', `/v1/jobs/${later.id}`)).status).toBe(409);
});
