import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { optionsMetadata } from '../../../../contracts/jobs/messages.ts';
import { AwsError, startAws } from '../../../support/aws.ts';
import { callerOf, startWorker } from '../../../support/job-workers.ts';
import { dropFolder, jsonLines, parseLines, upTo } from '../../../support/jobs.ts';
import { fixtures } from '../../../support/python.ts';
import { eventually } from '../../../support/tensorlane.ts';

/** It chooses the faults. Which call meets which fault also depends on timing. */
const SEED = Number(process.env.FAULT_SEED ?? 1);
const KILLS = 6;
const SETTINGS = { shardBytes: 4000, shardRecords: 200, lanes: 4, visibilitySeconds: 2, pollSeconds: 1 };

const small = fixtures('small-models');
const aws = await startAws();
const folder = dropFolder(aws.bucket);

const rows = (count, from = 0) =>
  upTo(count, from).map((n) => ({ id: `r${n}`, a: n % 97 === 5 ? 'bad' : n, b: 0.5 }));
const csv = (records) => `id,a,b\n${records.map(({ id, a, b }) => `${id},${a},${b}\n`).join('')}`;
const FILES = {
  'large.jsonl': jsonLines(rows(2500)),
  'table.csv': csv(rows(1500)),
  'packed.jsonl.gz': gzipSync(jsonLines(rows(800))),
  ...Object.fromEntries(upTo(6).map((n) => [`tiny-${n}.jsonl`, jsonLines(rows(3, n))])),
};
const FOLDER = { 'a.csv': csv(rows(600)), 'b.jsonl': jsonLines(rows(10)), 'c.jsonl': '' };

/** Runs every job, and returns each result object's bytes and each record's outcome. */
async function runAll(round) {
  for (const [name, body] of Object.entries(FOLDER))
    await aws.bucket.put(`batch/data/${round}/${name}`, body);
  await aws.bucket.put(`batch/in/add/${round}/folder`, round, {
    Metadata: optionsMetadata({ submission: round, folder: true }),
  });
  for (const [name, body] of Object.entries(FILES)) await folder.drop(`add/${round}/${name}`, body);
  for (const name of ['folder', ...Object.keys(FILES)]) await folder.ended(`add/${round}/${name}`);
  // A straggler must not spoil results after the fact, so look only once every message has gone.
  await eventually(() =>
    ['batch', 'shards'].every((name) =>
      Object.values(aws.queues[name].depth()).every((count) => count === 0),
    ),
  );

  const outputs = {};
  const prefix = `batch/out/add/${round}/`;
  for (const { key } of await aws.bucket.list(prefix)) {
    const text = await folder.read(key);
    const { state, reason, counts, files } = key.endsWith('.job.json') ? JSON.parse(text) : {};
    outputs[key.slice(prefix.length)] = state === undefined ? text : { state, reason, counts, files };
  }
  return outputs;
}

function seededDice() {
  const rolls = fc.sample(fc.noBias(fc.nat(99)), { seed: SEED, numRuns: 20_000 });
  let next = 0;
  return () => rolls[next++ % rolls.length];
}

test("kills, doubled messages and S3 errors give a clean run's output, byte for byte", async () => {
  await aws.upload(join(small, 'add'), 'models/add');
  const workers = new Map();
  let started = 0;
  const hire = async () => {
    const worker = await startWorker(aws, `worker${started++}`, SETTINGS);
    workers.set(worker.name, worker);
  };
  await Promise.all([hire(), hire(), hire()]);

  const clean = await runAll('clean');
  const good = rows(2500).flatMap(({ id, a, b }, record) =>
    a === 'bad' ? [] : [{ record, id, prediction: a + b }],
  );
  expect(parseLines(clean['large.jsonl.out'])).toEqual(good);
  expect(Object.values(clean).filter(({ state }) => state === 'succeeded')).toHaveLength(10);

  const roll = seededDice();
  const faults = { kills: 0, doubles: 0, refusals: 0, lostAnswers: 0 };
  for (const queue of [aws.queues.batch, aws.queues.shards]) {
    // Giving up on a message has its own tests. Here every message must get through in the end.
    queue.settings.redrive = undefined;
    const send = queue.send.bind(queue);
    queue.send = (body, delaySeconds) => {
      if (roll() < 25 && ++faults.doubles) send(body, roll() % 3);
      return send(body, delaySeconds);
    };
  }

  const hirings = [];
  let callsToNextKill = 20 + roll();
  let outage = { key: '', calls: 0 };
  aws.intercept((call) => {
    const worker = workers.get(callerOf(call));
    if (worker === undefined || !(call.key?.startsWith('batch/') || call.action === 'SendMessage')) return;
    if (faults.kills < KILLS && --callsToNextKill <= 0) {
      callsToNextKill = 20 + 2 * roll();
      faults.kills++;
      workers.delete(worker.name);
      hirings.push(worker.kill().then(hire));
      return;
    }
    const luck = roll();
    // Three refusals in a row are more than the SDK's own retries absorb.
    if (luck < 2 && call.key) outage = { key: call.key, calls: 3 };
    if (luck === 2 || (call.key === outage.key && outage.calls-- > 0)) {
      faults.refusals++;
      throw new AwsError(503, 'SlowDown', 'Please reduce your request rate.');
    }
    if (luck >= 96) {
      faults.lostAnswers++;
      const { socket } = call.request;
      socket.write = () => socket.destroy() && false;
    }
  });

  const faulty = await runAll('faulty');
  await Promise.all(hirings);
  expect(faulty).toEqual(clean);
  expect(faults.kills).toBe(KILLS);
  expect(Math.min(...Object.values(faults))).toBeGreaterThanOrEqual(KILLS);
}, 300_000);
