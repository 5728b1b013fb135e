import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterAll, afterEach, expect, test } from '@jest/globals';
import { JobStore } from '../../../../contracts/jobs/store.ts';
import { startAws } from '../../../support/aws.ts';
import { callerOf, startWorker } from '../../../support/job-workers.ts';
import { createdEvent, dropFolder, jsonLines, parseLines, upTo } from '../../../support/jobs.ts';
import { fixtures } from '../../../support/python.ts';
import { eventually } from '../../../support/tensorlane.ts';

const small = fixtures('small-models');
const aws = await startAws();
const folder = dropFolder(aws.bucket);
const settings = { shardRecords: 100, lanes: 4, visibilitySeconds: 2, pollSeconds: 1 };

const events = [];
const eventBridge = createServer(async (request, response) => {
  events.push(...(await json(request)).Entries);
  response.end('{"FailedEntryCount":0,"Entries":[{"EventId":"1"}]}');
}).listen(0, '127.0.0.1');
await once(eventBridge, 'listening');
afterAll(() => eventBridge.close());
const env = {
  TENSORLANE_EVENT_BUS: 'bus',
  AWS_ENDPOINT_URL_EVENTBRIDGE: `http://127.0.0.1:${eventBridge.address().port}`,
};

for (const model of ['half', 'add', 'slow']) await aws.upload(join(small, model), `models/${model}`);
const first = await startWorker(aws, 'first', settings, env);
afterEach(() => aws.intercept());

const halves = (count) => upTo(count).map((record) => ({ record, prediction: record * 0.5 + 2 }));
const idle = () =>
  eventually(() =>
    ['batch', 'shards'].every((name) =>
      Object.values(aws.queues[name].depth()).every((count) => count === 0),
    ),
  );
const eventsOf = (name) => events.filter(({ Detail }) => JSON.parse(Detail).name === name);

/** Holds the calls that `matches` until `open()`. */
function gate(matches) {
  const held = [];
  let open = () => {};
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  aws.intercept((call) => matches(call) && held.push(call) && opened);
  return { held, open };
}

test.each(['q1 a+b.csv', '100%25 sure%.csv', 'données/語 #1?.csv'])(
  'the key %s is decoded once',
  async (name) => {
    const job = await folder.run(`add/${name}`, 'id,a,b\n007,1,2\n');
    expect(job).toMatchObject({
      state: 'succeeded',
      name,
      model: 'add',
      modelVersion: 1,
      results: `batch/out/add/${name}.out`,
    });
    expect(await folder.results(`add/${name}`)).toMatch(/^id,y\r?\n007,3(\.0)?\r?\n$/);
  },
);

test("S3's test message, folder markers and hidden files are taken off the queue and start nothing", async () => {
  aws.queues.batch.send('{"Service":"Amazon S3","Event":"s3:TestEvent"}');
  aws.queues.batch.send(createdEvent('batch/in/quiet/never+existed.csv'));
  for (const name of ['', 'day/', 'day/_SUCCESS', '.DS_Store']) await folder.drop(`quiet/${name}`, '');
  await idle();
  expect(await aws.bucket.list('batch/out/quiet/')).toEqual([]);
  expect(first.log()).not.toMatch(/Delivery \d/);
});

test('a job that outlasts the visibility timeout is one job, whatever repeats its event; new content is a new job', async () => {
  const start = aws.calls.length;
  const job = folder.run('slow/long.jsonl', '5\n');
  const { input } = await folder.until('slow/long.jsonl', ({ stage }) => stage === 'scoring');
  const repeat = createdEvent(input.key, { eTag: input.etag, sequencer: input.sequencer });
  aws.queues.batch.send(repeat);
  expect(await job).toMatchObject({ state: 'succeeded', counts: { records: 1 } });
  aws.queues.batch.send(repeat);
  await idle();
  expect(eventsOf('long.jsonl')).toHaveLength(1);
  const calls = aws.calls.slice(start);
  expect(calls.filter(({ action }) => action === 'ChangeMessageVisibility').length).toBeGreaterThan(2);
  // The repeated event may read a small file too, but neither message comes a second time.
  expect(calls.filter(({ action, key }) => action === 'GetObject' && key === input.key).length).toBeLessThan(
    3,
  );

  expect(await folder.run('slow/long.jsonl', '0\n')).toMatchObject({ replaces: (await job).id });
  expect(parseLines(await folder.results('slow/long.jsonl'))).toEqual([{ record: 0, prediction: 0 }]);
});

test("a job's end is an EventBridge event that holds its record", async () => {
  const job = await folder.run('half/told.jsonl', '1\n"x"\n');
  const event = await eventually(() => eventsOf('told.jsonl')[0]);
  expect(event).toMatchObject({ EventBusName: 'bus', Source: 'tensorlane', DetailType: 'Batch Job Ended' });
  expect(JSON.parse(event.Detail)).toEqual({ ...job, deployment: 'dev', bucket: 'tensorlane' });
});

test('tiny files are in hand together, so that their rows can share a run', async () => {
  const { held, open } = gate(
    ({ action, key }) => action === 'GetObject' && key.startsWith('batch/in/half/tiny/'),
  );
  for (const x of upTo(32)) await folder.drop(`half/tiny/${x}.jsonl`, `${x}\n`);
  await eventually(() => held.length === 32);
  open();
  for (const x of upTo(32)) {
    await folder.ended(`half/tiny/${x}.jsonl`);
    expect(parseLines(await folder.results(`half/tiny/${x}.jsonl`))).toEqual([
      { record: 0, prediction: x * 0.5 + 2 },
    ]);
  }
});

test('a huge job starves neither a small one nor a middling one', async () => {
  const { held, open } = gate(({ action, key }) => action === 'PutObject' && key.includes('/done/'));
  await folder.drop('half/huge.jsonl', jsonLines(upTo(10_000)));
  await eventually(() => held.length === 2);
  expect((await folder.run('half/small.jsonl', '1\n')).state).toBe('succeeded');
  await folder.drop('half/middling.jsonl', jsonLines(upTo(250)));
  await eventually(() => aws.queues.shards.depth().visible === 3);
  open();

  await folder.ended('half/middling.jsonl');
  const { id } = await new JobStore(aws.bucket).cancel((await folder.record('half/huge.jsonl')).id);
  const order = held.map(({ key }) => key.includes(id));
  expect(order.lastIndexOf(false)).toBeLessThan(20);
  await idle();
});

test.each(['kill', 'stop'])(
  'two workers share one file, and after a %s of one no finished shard is done again',
  async (end) => {
    const second = await startWorker(aws, 'second', settings, env);
    const commits = [];
    // Each worker finishes one shard, and is then held at the reading of its next.
    const { open } = gate((call) => {
      const by = callerOf(call);
      if (call.action === 'PutObject' && call.key.includes('/done/'))
        commits.push({ by, shard: Number(call.key.split('/').pop()) });
      return (
        /\/\d+\.json$/.test(call.key) &&
        call.action === 'GetObject' &&
        commits.some((commit) => commit.by === by)
      );
    });
    const job = folder.run(`half/shared-${end}.jsonl`, jsonLines(upTo(1000)));
    await eventually(
      () => new Set(commits.map(({ by }) => by)).size === 2 && aws.queues.shards.depth().inFlight === 4,
    );
    const exited = second[end]();
    open();
    await exited;

    expect(await job).toMatchObject({ state: 'succeeded', progress: { shards: 10, shardsDone: 10 } });
    expect(parseLines(await folder.results(`half/shared-${end}.jsonl`))).toEqual(halves(1000));
    const finished = commits.find(({ by }) => by === 'second').shard;
    expect(commits.filter(({ shard }) => shard === finished)).toHaveLength(1);
  },
);
