/** `record.ts` tells what is in a recorded deployment. Version N of its model adds N, and 3 was rolled back. */
import { beforeAll, describe, expect, test } from '@jest/globals';
import { parquetReadObjects } from 'hyparquet';
import { readStackOutputs, STACK_OUTPUTS } from '../../contracts/aws/stack-outputs.ts';
import { readDescription, readModelDocs } from '../../contracts/fleet/model-descriptions.ts';
import { readHeartbeats } from '../../contracts/fleet/signals.ts';
import { readOptions } from '../../contracts/jobs/messages.ts';
import { JobStore } from '../../contracts/jobs/store.ts';
import { settleDeadLetter } from '../../functions/dead-letters/settle.ts';
import { readRollout } from '../../gpu-worker/repository/rollout/record.ts';
import { startAws } from '../support/aws.ts';
import { jobDriver } from '../support/job-driver.ts';
import { dropFolder, parseLines, upTo } from '../support/jobs.ts';
import { eventually, tensorlane } from '../support/tensorlane.ts';
import { restore, resume } from './support/data-folder.ts';
import { readRelease, releases } from './support/releases.ts';

const decode = (text) => JSON.parse(Buffer.from(text, 'base64url').toString());
const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');
const later = (record) => ({ ...record, ['schemaVersion' in record ? 'schemaVersion' : 'version']: 2 });
const LATER = /is in format 2, from a later release of Tensorlane.*upgrade/;

/** What users wrote or read is no record of ours. Nor is a body whose record is in its metadata. */
const NOT_A_RECORD = /^(models|requests\/(in|out)|batch\/(in|data))\/|\/done\/|\.(out|errors\.jsonl)$/;
const RECORD_HEADERS = ['reply', 'shard', 'tensorlane-job'].map((name) => `x-amz-meta-${name}`);

describe.each(releases())('what release %s stored', (version) => {
  const recording = readRelease(version, 'deployment');
  const { answeredRequest, queuedRequest, recordedAt } = recording;
  const shardMessages = recording.messages.filter(({ queue }) => queue === 'shards').map(({ body }) => body);

  test('has a version in every record and message', () => {
    const records = [
      ...recording.objects.filter(({ key }) => !NOT_A_RECORD.test(key)).map(({ text }) => JSON.parse(text)),
      ...recording.objects
        .flatMap(({ headers }) => RECORD_HEADERS.flatMap((name) => headers[name] ?? []))
        .map(decode),
      ...recording.messages.map(({ body }) => JSON.parse(body)).filter((message) => !message.Records),
    ];
    expect(records.length).toBeGreaterThan(30);
    expect(records.filter((record) => !Number.isInteger(record.schemaVersion ?? record.version))).toEqual([]);
  });

  test('is read with no worker awake', async () => {
    const { bucket } = await startAws({ folder: restore(recording) });
    expect(await readHeartbeats(bucket, recordedAt)).toMatchObject([{ state: 'ready', models: ['plus'] }]);
    expect(await readDescription(bucket, 'plus')).toMatchObject({ defaultVersion: 2, labels: { stable: 1 } });
    expect(await readModelDocs(bucket, 'plus')).toMatchObject({ name: 'plus', version: 2 });
    expect((await readRollout(bucket, 'plus')).record.rolledBack).toEqual({ 3: 'it adds too much' });
    const { jobs } = await new JobStore(bucket).list({ limit: 10, state: 'running' });
    expect(jobs.filter(({ stage }) => stage === 'scoring')).toHaveLength(2);
  });

  describe('is taken up by dev', () => {
    let dev;
    let folder;
    beforeAll(async () => {
      dev = await resume(recording);
      folder = dropFolder(dev.bucket);
    });

    test('the rollback and the label still choose the version', async () => {
      const predict = async (path) =>
        (await dev.call(`/v1/models/${path}:predict`, { instances: [10] })).json;
      expect(await predict('plus')).toEqual({ predictions: [12] });
      expect(await predict('plus/labels/stable')).toEqual({ predictions: [11] });
    });

    test('the answered request is fetched, and the queued one is answered', async () => {
      const result = (id) => dev.call(`/v1/requests/${id}`);
      expect((await result(answeredRequest)).json).toEqual({ predictions: [12] });
      await eventually(async () => (await result(queuedRequest)).status !== 202);
      expect((await result(queuedRequest)).json).toEqual({ predictions: [22] });
    });

    test('the finished job is found by its id', async () => {
      const { id } = await folder.record('plus/finished.csv');
      const { json } = await dev.call(`/v1/jobs/${id}`);
      expect(json).toMatchObject({ state: 'succeeded', counts: { succeeded: 1, failed: 1 } });
    });

    test('the half-done jobs go on from their shards, with each record once and in order', async () => {
      for (const name of ['half.csv', 'half.parquet']) {
        const { id } = JSON.parse(recording.objects.find(({ key }) => key.endsWith(`${name}.job.json`)).text);
        expect(await folder.ended(`plus/${name}`)).toMatchObject({ id, attempt: 1, state: 'succeeded' });
      }
      const [, ...lines] = (await folder.results('plus/half.csv')).trim().split(/\r?\n/);
      expect(lines).toEqual(upTo(24).map((x) => `row${x},${x + 2}`));
      const bytes = await (
        await dev.bucket.get('batch/out/plus/half.parquet.out')
      ).Body.transformToByteArray();
      const rows = await parquetReadObjects({ file: Uint8Array.from(bytes).buffer });
      expect(rows.map(({ y }) => y)).toEqual(upTo(24, 2));
    });

    test('the folder that was only submitted is scored', async () => {
      const { key } = recording.objects.find(({ headers }) => headers['x-amz-meta-tensorlane-job']);
      const { state, results } = await folder.ended(key.slice('batch/in/'.length));
      expect(state).toBe('succeeded');
      expect(parseLines(await folder.read(`${results}one.jsonl.out`))).toEqual([
        { record: 0, prediction: 7 },
      ]);
    });

    test("a later release's request, result or job gets an error that says so", async () => {
      const head = await dev.bucket.getJson(`requests/head/${queuedRequest}.json`);
      const [waiting, answered] = [crypto.randomUUID(), crypto.randomUUID()];
      await dev.bucket.putJson(`requests/head/${waiting}.json`, later(head));
      const reply = encode({ version: 2, status: 200, headers: {} });
      await dev.bucket.put(`requests/out/${answered}`, '{}', { Metadata: { reply } });
      const job = await folder.record('plus/finished.csv');
      await dev.bucket.putJson('batch/out/plus/finished.csv.job.json', later(job));
      for (const path of [`requests/${waiting}`, `requests/${answered}`, `jobs/${job.id}`]) {
        expect(await dev.call(`/v1/${path}`)).toMatchObject({
          status: 409,
          text: expect.stringMatching(LATER),
        });
      }

      await dev.bucket.put(`requests/in/${waiting}`, '{"instances": [1]}');
      await eventually(() => dev.log().includes(`${waiting}.json is in format 2`));
      expect(await dev.bucket.head(`requests/out/${waiting}`)).toBeUndefined();
    });
  });

  describe('with the version of a later release', () => {
    /** The recorded bucket, in which the records of the keys that match come from a later release. */
    function awsWithLater(pattern) {
      const objects = recording.objects.map((object) => {
        if (!pattern.test(object.key)) return object;
        const label = object.headers['x-amz-meta-shard'];
        if (label) return { ...object, headers: { 'x-amz-meta-shard': encode(later(decode(label))) } };
        const text = JSON.stringify(later(JSON.parse(object.text)));
        return { ...object, text, size: Buffer.byteLength(text) };
      });
      return startAws({ folder: restore({ objects, messages: [] }) });
    }

    test('is passed over, where workers write it again', async () => {
      const { bucket } = await awsWithLater(/^(state\/d|workers\/)/);
      expect(await readHeartbeats(bucket, recordedAt)).toEqual([]);
      expect(await readDescription(bucket, 'plus')).toBeUndefined();
      expect(await readModelDocs(bucket, 'plus')).toBeUndefined();
    });

    test.each([
      ['record', /\.job\.json$/],
      ['plan', /\/plan\.json$/],
      ["shard's work", /^batch\/work\/.*\/\d+\.json$/],
      ["shard's result", /\/done\//],
    ])("a job's %s is left for a later worker, and the job does not fail", async (what, pattern) => {
      const aws = await awsWithLater(pattern);
      const message = { ...JSON.parse(shardMessages[0]), shard: what === "shard's result" ? 0 : 11 };
      await expect(jobDriver(aws, {}, {}).deliver(JSON.stringify(message))).rejects.toThrow(LATER);
      const path = message.run.input.slice('batch/in/'.length);
      expect(await dropFolder(aws.bucket).record(path)).toMatchObject({ state: 'running' });
    });

    test('a message is neither run nor dropped', async () => {
      const aws = await startAws({ folder: restore(recording) });
      const body = JSON.stringify(later(JSON.parse(shardMessages[0])));
      await expect(jobDriver(aws, {}, {}).deliver(body)).rejects.toThrow('cannot read the message');
      await expect(settleDeadLetter(aws.bucket, body)).rejects.toThrow(LATER);
    });

    test("a rollout, a job's index and options, and a stack's outputs are refused", async () => {
      const { bucket } = await awsWithLater(/^(state\/rollouts|batch\/jobs)\//);
      await expect(readRollout(bucket, 'plus')).rejects.toThrow(
        'not a rollout record that this release can read',
      );
      const { jobs, unreadable } = await new JobStore(bucket).list({ limit: 1 });
      expect([jobs, unreadable[0].reason]).toEqual([[], expect.stringMatching(LATER)]);
      await expect(new JobStore(bucket).find(unreadable[0].id)).rejects.toThrow(LATER);
      const options = encode({ schemaVersion: 2, options: { submission: 'a' } });
      expect(() => readOptions({ 'tensorlane-job': options })).toThrow('not what this version');
      const outputs = Object.values(STACK_OUTPUTS).map((OutputKey) => ({
        OutputKey,
        OutputValue: '{"version":2}',
      }));
      expect(() => readStackOutputs(outputs)).toThrow(LATER);
    });

    test.each(['objects', 'messages'])("dev does not open a data folder's %s", async (kind) => {
      const folder = restore({ ...recording, [kind]: recording[kind].map(later) });
      const { code, stderr } = await tensorlane([
        'dev',
        '--port',
        '0',
        '--s3-port',
        '0',
        '--data-dir',
        folder,
      ]);
      expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(LATER) });
    });
  });
});
