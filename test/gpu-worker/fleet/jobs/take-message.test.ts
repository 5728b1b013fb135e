import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeEach, describe, expect, test } from '@jest/globals';
import { optionsMetadata } from '../../../../contracts/jobs/messages.ts';
import { JobStore } from '../../../../contracts/jobs/store.ts';
import { NO_METRICS } from '../../../../gpu-worker/platform/metrics.ts';
import { openRepository } from '../../../../gpu-worker/repository/repository.ts';
import { startAws } from '../../../support/aws.ts';
import { jobDriver, silentLog } from '../../../support/job-driver.ts';
import { dropFolder, jsonLines, parseLines, upTo } from '../../../support/jobs.ts';
import { fixtures } from '../../../support/python.ts';
import { eventually, scratchFolder } from '../../../support/tensorlane.ts';

const small = fixtures('small-models');
const root = scratchFolder();
const install = (model, name = model, version = 1) =>
  cpSync(join(small, model, '1'), join(root, name, String(version)), { recursive: true });
install('half');
install('half', 'moving');
cpSync(join(fixtures('batch-files'), 'counter'), join(root, 'counter'), { recursive: true });

const aws = await startAws();
const repository = await openRepository(
  { roots: [root], models: [], pollSeconds: 0 },
  { log: silentLog, metrics: NO_METRICS },
);
await repository.settled;
afterAll(() => repository.stop());

const { bucket } = aws;
const store = new JobStore(bucket);
const folder = dropFolder(bucket);
const worker = jobDriver(aws, repository, {
  shardRecords: 10,
  lanes: 2,
  modelWaitSeconds: 1,
  pollSeconds: 1,
});
beforeEach(async () => {
  (await worker.collect()).length = 0;
  worker.announced.length = 0;
});

const keysUnder = async (prefix) => (await bucket.list(prefix)).map(({ key }) => key.slice(prefix.length));
const scored = (values) =>
  values.flatMap((x, record) => (x === 'bad' ? [] : [{ record, prediction: x * 0.5 + 2 }]));
const isWriteOf =
  (suffix) =>
  ({ name, key }) =>
    name === 'PutObject' && key.endsWith(suffix);

async function run(path, body) {
  await folder.drop(path, body);
  await worker.drain();
  return folder.record(path);
}

async function expectResultsOf(values, path) {
  const failed = values.flatMap((x, record) => (x === 'bad' ? [record] : []));
  const counts = { records: values.length, succeeded: values.length - failed.length, failed: failed.length };
  expect(await folder.record(path)).toMatchObject({ state: 'succeeded', counts });
  expect(parseLines(await folder.results(path))).toEqual(scored(values));
  const errors = await folder.errors(path);
  expect(errors && parseLines(errors).map(({ record }) => record)).toEqual(
    failed.length > 0 ? failed : undefined,
  );
}

describe.each([
  ['one shard', ['bad', 1, 2]],
  ['three shards', [...upTo(24), 'bad']],
])('a job of %s', (name, values) => {
  test('comes out whole, whichever write a worker dies after', async () => {
    let fatal = 0;
    for (let died = true; died; ) {
      const path = `half/${name}-${++fatal}.jsonl`;
      await folder.drop(path, jsonLines(values));
      died = await worker.drainDyingAfter(fatal);
      await expectResultsOf(values, path);
      expect(worker.announced.at(-1)).toEqual(await folder.record(path));
    }
    expect(fatal).toBeGreaterThan(8);
  });

  test('is scored and announced once, though every message comes twice', async () => {
    const path = `half/${name}-twice.jsonl`;
    await folder.drop(path, jsonLines(values));
    const rows = () => repository.loaded().find((servable) => servable.name === 'half').statistics.rows;
    const before = rows();
    while ((await worker.collect()).length > 0) {
      const body = worker.pending.shift();
      for (const _ of [1, 2]) await worker.deliver(body);
    }
    await expectResultsOf(values, path);
    expect([rows() - before, worker.announced.length]).toEqual([values.length - 1, 1]);
  });

  test.each(['.out', '.errors.jsonl'])(
    'that stalls before it writes %s leaves nothing among the results of a later one',
    async (suffix) => {
      const path = `half/${name}-stalled${suffix}.jsonl`;
      // Once with no earlier results in its place, and once with.
      for (const later of [[7], [8]]) {
        await folder.drop(path, jsonLines(values));
        if (values.length > 10) await worker.step(4);
        const resume = await worker.pauseAt(await worker.next(), isWriteOf(suffix));
        await run(path, jsonLines(later));
        await resume();
        await expectResultsOf(later, path);
      }
    },
  );
});

test('a stalled job that last saw its successor still running removes what it then writes', async () => {
  const path = 'half/overtaken.jsonl';
  await folder.drop(path, jsonLines(['bad', 1]));
  const resumeOld = await worker.pauseAt(await worker.next(), isWriteOf('.errors.jsonl'));
  await folder.drop(path, jsonLines([7]));
  const resumeNew = await worker.pauseAt(await worker.next(), isWriteOf('.out'));
  // Each of the two looks at the record once a second.
  const looks = () => aws.calls.filter(({ key }) => key?.endsWith('overtaken.jsonl.job.json')).length;
  const before = looks();
  await eventually(() => looks() >= before + 4);
  await resumeNew();
  await resumeOld();
  await expectResultsOf([7], path);
});

test('a job never has more shards in the queue than it has lanes, and a double does not follow its lane', async () => {
  await folder.drop('half/lanes.jsonl', jsonLines(upTo(100)));
  await worker.step(2);
  worker.pending.push(worker.pending[0]);
  const depths = [];
  while (worker.pending.length > 0) {
    await worker.step();
    depths.push(worker.pending.length);
  }
  expect(depths).toEqual([3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 1, 0]);
  await expectResultsOf(upTo(100), 'half/lanes.jsonl');
  expect(await keysUnder(`batch/work/${worker.announced[0].id}.1/`)).toEqual(['ended']);
});

describe('dropping a file again', () => {
  test('replaces all three objects, even with the same bytes', async () => {
    const first = await run('half/again.jsonl', jsonLines([1, 'bad']));
    const second = await run('half/again.jsonl', jsonLines([1, 'bad']));
    expect(second).toMatchObject({ replaces: first.id, errors: 'batch/out/half/again.jsonl.errors.jsonl' });
    await run('half/again.jsonl', jsonLines([5]));
    await expectResultsOf([5], 'half/again.jsonl');
  });

  test('leaves no old results beside a job that failed', async () => {
    await run('half/spoilt.jsonl', jsonLines([1, 'bad']));
    const job = await run('half/spoilt.jsonl', gzipSync(jsonLines(upTo(500))).subarray(0, 200));
    expect(job).toMatchObject({ state: 'failed', reason: expect.stringMatching(/gzip/i) });
    expect(await keysUnder('batch/out/half/spoilt')).toEqual(['.jsonl.job.json']);
  });

  test('gives one job for the latest content, in whatever order the events come', async () => {
    for (const values of [[1], [2], [3]]) await folder.drop('half/order.jsonl', jsonLines(values));
    (await worker.collect()).reverse();
    await worker.drain();
    await expectResultsOf([3], 'half/order.jsonl');
    expect(worker.announced).toHaveLength(1);
  });

  test('in the middle of a job never mixes the two, nor shows a failure in between', async () => {
    await folder.drop('half/swap.jsonl', jsonLines(upTo(40, 100)));
    await worker.step(3);
    await folder.drop('half/swap.jsonl', jsonLines(upTo(40, 500)));
    await worker.step();
    expect(await folder.record('half/swap.jsonl')).toMatchObject({ state: 'running', stage: 'queued' });
    await worker.drain();
    await expectResultsOf(upTo(40, 500), 'half/swap.jsonl');
    expect(worker.announced).toHaveLength(1);
  });
});

test('one version scores the whole job, though a newer one arrives', async () => {
  await folder.drop('moving/a.jsonl', jsonLines(upTo(40)));
  await worker.step(3);
  install('echo64', 'moving', 2);
  await repository.refresh();
  await eventually(() => repository.status('moving').defaultVersion === 2);
  await worker.drain();
  await expectResultsOf(upTo(40), 'moving/a.jsonl');
  expect([
    (await folder.record('moving/a.jsonl')).modelVersion,
    (await run('moving/b.jsonl', '1\n')).modelVersion,
  ]).toEqual([1, 2]);
});

test('results in the drop folder keep their .out keys', async () => {
  const job = await run('half/day=1/keys.jsonl', jsonLines([1, 'bad']));
  expect(job.results).toBe('batch/out/half/day=1/keys.jsonl.out');
  expect(await keysUnder('batch/out/half/day=1/')).toEqual([
    'keys.jsonl.errors.jsonl',
    'keys.jsonl.job.json',
    'keys.jsonl.out',
  ]);
});

test.each(['half', 'counter'])('an empty part dropped for %s succeeds, with no records', async (model) => {
  const job = await run(`${model}/part-00000.csv`, '');
  expect([job.state, job.counts.records]).toEqual(['succeeded', 0]);
});

test('a cancelled job stops and is announced once, and a retry runs it from the start', async () => {
  await folder.drop('half/stop.jsonl', jsonLines(upTo(50)));
  await worker.step(3);
  const { id } = await store.cancel((await folder.record('half/stop.jsonl')).id);
  await worker.step(2);
  expect([worker.pending, await folder.results('half/stop.jsonl')]).toEqual([[], undefined]);

  await store.retry(id);
  await worker.drain();
  await expectResultsOf(upTo(50), 'half/stop.jsonl');
  expect(worker.announced).toMatchObject([
    { id, cancelled: true },
    { id, attempt: 2, state: 'succeeded' },
  ]);
});

describe('a job whose model is not there', () => {
  test('says that it waits, and runs when the model comes', async () => {
    await folder.drop('late/a.jsonl', jsonLines([4]));
    await worker.step();
    const reason = expect.stringMatching(/^Waiting for the model until 20.*late/);
    expect(await folder.record('late/a.jsonl')).toMatchObject({ state: 'running', stage: 'waiting', reason });
    install('half', 'late');
    await repository.refresh();
    await worker.drain();
    await expectResultsOf([4], 'late/a.jsonl');
    expect((await folder.record('late/a.jsonl')).reason).toBeUndefined();
  });

  test('fails when the wait is over, and names the models that there are', async () => {
    await folder.drop('hlaf/a.jsonl', '1\n');
    await worker.step();
    await sleep(1010);
    await worker.drain();
    expect(worker.announced).toMatchObject([
      { state: 'failed', reason: expect.stringMatching(/^Gave up .*"half"/) },
    ]);
  });
});

describe('a job fails, and says why,', () => {
  test.each([
    ["in no model's folder", 'loose.jsonl', '1\n', 'batch/in/<model name>/loose.jsonl'],
    ['that is empty', 'half/empty.jsonl', '', 'empty'],
    [
      'with no good record',
      'half/useless.jsonl',
      '"a"\n"b"\n',
      'No record could be scored. The first error: ',
    ],
  ])('for a file %s', async (_, path, body, reason) => {
    expect(await run(path, body)).toMatchObject({ state: 'failed', reason: expect.stringContaining(reason) });
  });

  test('when its file is deleted', async () => {
    await folder.drop('half/gone.jsonl', jsonLines(upTo(40)));
    await worker.step(3);
    await bucket.delete('batch/in/half/gone.jsonl');
    await worker.drain();
    expect(worker.announced).toMatchObject([
      { state: 'failed', reason: expect.stringContaining('was deleted') },
    ]);
  });

  test('rather than run records twice on a model that keeps state', async () => {
    await folder.drop('counter/a.jsonl', jsonLines([1, 1]));
    await worker.step(2);
    const shard = await worker.next();
    const resume = await worker.pauseAt(shard, isWriteOf('done/0'));
    await worker.deliver(shard, { receiveCount: 2 });
    await resume();
    expect(worker.announced).toMatchObject([
      { state: 'failed', reason: expect.stringContaining('not run a second time') },
    ]);
    expect(repository.loaded().find(({ name }) => name === 'counter').statistics.succeeded.count).toBe(2);
  });
});

test('a fault of S3 is left for another delivery, and shows in the record until the job ends', async () => {
  await folder.drop('half/flaky.jsonl', jsonLines([2]));
  const event = await worker.next();
  const around = (what, call) => (isWriteOf('.out')(what) ? Promise.reject(new Error('Slow down')) : call());
  await expect(worker.deliver(event, { around })).rejects.toThrow('Slow down');
  expect(await folder.record('half/flaky.jsonl')).toMatchObject({ state: 'running', lastError: 'Slow down' });
  await worker.deliver(event);
  expect(worker.announced).toMatchObject([{ state: 'succeeded' }]);
  expect((await folder.record('half/flaky.jsonl')).lastError).toBeUndefined();
});

test("a folder's second job removes the first one's results, and nobody else's", async () => {
  async function runFolder(submission, files) {
    for (const [name, body] of Object.entries(files))
      await bucket.put(`batch/data/${submission}/${name}`, body);
    await bucket.put('batch/in/half/days', submission, {
      Metadata: optionsMetadata({ submission, folder: true }),
    });
    await worker.drain();
  }
  await runFolder('first', { 'mon.jsonl': jsonLines([1, 'bad']), 'tue.jsonl': '2\n' });
  await run('half/days/own.jsonl', '3\n');
  await runFolder('second', { 'mon.jsonl': jsonLines(upTo(25)), 'wed.jsonl': '' });

  expect(await keysUnder('batch/out/half/days/')).toEqual([
    'mon.jsonl.out',
    'own.jsonl.job.json',
    'own.jsonl.out',
    'wed.jsonl.errors.jsonl',
  ]);
  expect(parseLines(await folder.results('half/days/mon.jsonl'))).toEqual(scored(upTo(25)));
  expect(await folder.record('half/days')).toMatchObject({
    state: 'succeeded',
    counts: { records: 25 },
    files: { total: 2, failed: 1 },
  });
});

test("tiny files that arrive together share the model's runs", async () => {
  for (const x of upTo(20)) await bucket.put(`batch/data/tiny/${x}.jsonl`, `${x}\n`);
  await bucket.put('batch/in/half/tiny', 'tiny', {
    Metadata: optionsMetadata({ submission: 'tiny', folder: true }),
  });
  const { runs } = repository.loaded().find(({ name }) => name === 'half').statistics;
  const countRuns = () => [...runs.values()].reduce((sum, { count }) => sum + count, 0);
  const before = countRuns();
  const arrived = [];
  async function around({ name, key }, call) {
    const answer = await call();
    if (name !== 'GetObject' || !key.startsWith('batch/data/')) return answer;
    const bytes = await answer.Body.transformToByteArray();
    await new Promise((resolve) => {
      if (arrived.push(resolve) === 20) for (const release of arrived) release();
    });
    return { ...answer, Body: Readable.from([Buffer.from(bytes)]) };
  }
  await worker.drain({ around });

  expect(countRuns() - before).toBeLessThan(20);
  for (const x of upTo(20))
    expect(parseLines(await folder.results(`half/tiny/${x}.jsonl`))).toEqual(scored([x]));
});
