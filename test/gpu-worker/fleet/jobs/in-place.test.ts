import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { afterAll, afterEach, describe, expect, test } from '@jest/globals';
import { Bucket } from '../../../../contracts/aws/bucket.ts';
import { optionsMetadata } from '../../../../contracts/jobs/messages.ts';
import { JobStore } from '../../../../contracts/jobs/store.ts';
import { settleDeadLetter } from '../../../../functions/dead-letters/settle.ts';
import { resultName } from '../../../../gpu-worker/fleet/jobs/output.ts';
import { NO_METRICS } from '../../../../gpu-worker/platform/metrics.ts';
import { openRepository } from '../../../../gpu-worker/repository/repository.ts';
import { AwsError, startAws } from '../../../support/aws.ts';
import { jobDriver, silentLog } from '../../../support/job-driver.ts';
import { dropFolder, jsonLines, parseLines, upTo } from '../../../support/jobs.ts';
import { fixtures } from '../../../support/python.ts';

const aws = await startAws();
const repository = await openRepository(
  { roots: [], models: [{ name: 'half', location: join(fixtures('small-models'), 'half') }], pollSeconds: 0 },
  { log: silentLog, metrics: NO_METRICS },
);
await repository.settled;
afterAll(() => repository.stop());
afterEach(() => aws.intercept());

aws.store.createBucket('lake');
const lake = new Bucket(aws.s3, 'lake');
const store = new JobStore(aws.bucket);
const locations = {
  read: ['s3://lake/in', 's3://tensorlane'],
  write: ['s3://lake/out/', 's3://lake/in/', 's3://gone'],
};
const worker = jobDriver({ ...aws, wiring: { ...aws.wiring, locations } }, repository, { shardRecords: 10 });

let requests = 0;
/** Asks for `in/<table>` to be scored into `out/<table>`, and gives the request's key. */
async function ask(table, fields = {}, key = `batch/in/.jobs/${++requests}`) {
  const places = { data: `s3://lake/in/${table}`, output: `s3://lake/out/${table}` };
  await aws.bucket.putJson(key, { model: 'half', ...places, ...fields });
  return key;
}
const recordOf = async (key) => (await store.read(key)).record;
async function run(...asked) {
  const key = await ask(...asked);
  await worker.drain();
  return recordOf(key);
}
async function fill(table, files) {
  for (const [path, body] of Object.entries(files)) await lake.put(`in/${table}/${path}`, body);
}
const halved = (...values) => values.map((x) => x * 0.5 + 2);
/** The predictions in each file of an output. */
async function outputOf(table) {
  const files = {};
  for (const { key } of await lake.list(`out/${table}/`)) {
    const bytes = Buffer.from(await (await lake.get(key)).Body.transformToByteArray());
    const lines = parseLines(String(key.endsWith('.gz') ? gunzipSync(bytes) : bytes));
    files[key.slice(`out/${table}/`.length)] = lines.map(({ prediction }) => prediction);
  }
  return files;
}

test.each([
  ['dt=1/part-0.snappy.parquet', 'parquet', 'dt=1/part-0.snappy.parquet'],
  ['a.parquet.gz', 'parquet', 'a.parquet.gz'],
  ['a.TSV.gz', 'csv', 'a.TSV.gz'],
  ['part-0.json', 'jsonl', 'part-0.json'],
  ['v=1.5/000000_0', 'parquet', 'v=1.5/000000_0'],
  ['cat.png', 'jsonl', 'cat.png.jsonl'],
  ['images.tar.gz', 'jsonl', 'images.tar.gz.jsonl'],
  ['rows.csv.zip', 'csv', 'rows.csv.zip.csv'],
])('the results of %s, as %s, are named %s', (name, format, expected) => {
  expect(resultName(name, format)).toBe(expected);
});

test('an output gets the results under their own paths and nothing else, and errors stay with the deployment', async () => {
  await fill('t', {
    'city=a%2Fb c+d/part-0.jsonl': '2\n"bad"\n',
    '_day=1/part-0.json.gz': gzipSync('4\n'),
    '_day=1/part-1.json': '',
    '_day=1/.part-0.json.gz.crc': 'crc',
    '_day=1/': '',
    '_day=1': '',
    '_day=1_$folder$': '',
    _SUCCESS: '',
    '_manifest.json': '{"entries":[]}',
    '_delta_log/0.json': '{}',
    'broken.jsonl.gz': Buffer.from([0x1f, 0x8b, 8]),
  });
  await lake.put('in/t2/other.jsonl', '1\n');
  const job = await run('t');
  expect(job).toMatchObject({
    state: 'succeeded',
    results: 's3://lake/out/t/',
    counts: { records: 3, failed: 1 },
    files: { total: 3, failed: 1 },
    notes: [expect.stringContaining('Delta Lake'), expect.stringContaining('Skipped "_manifest.json"')],
  });
  expect(await outputOf('t')).toEqual({
    'city=a%2Fb c+d/part-0.jsonl': halved(2),
    '_day=1/part-0.json.gz': halved(4),
  });
  expect((await aws.bucket.list(job.errors)).map(({ key }) => key.slice(job.errors.length))).toEqual([
    'broken.jsonl.gz.errors.jsonl',
    'city=a%2Fb c+d/part-0.jsonl.errors.jsonl',
  ]);
});

test('one object is scored to the key that is named, into a folder, or into the bucket of the deployment', async () => {
  await fill('one', { 'a.jsonl': jsonLines(upTo(25)) });
  const to = async (output) => (await run('one/a.jsonl', { output })).results;
  expect(await to('s3://lake/out/one/named.jsonl.gz')).toBe('s3://lake/out/one/named.jsonl.gz');
  expect(await to('s3://lake/out/one')).toBe('s3://lake/out/one/a.jsonl');
  expect(await outputOf('one')).toEqual({
    'a.jsonl': halved(...upTo(25)),
    'named.jsonl.gz': halved(...upTo(25)),
  });
  expect(parseLines(await dropFolder(aws.bucket).read(await to(undefined)))).toHaveLength(25);
});

test('the output is whole and the job is announced, whichever write a worker dies after', async () => {
  for (let fatal = 1, died = true; died; fatal++) {
    const table = `dies-${fatal}`;
    await fill(table, { 'a=1/x.jsonl': '1\n2\n', 'a=2/x.jsonl': '3\n' });
    const key = await ask(table);
    died = await worker.drainDyingAfter(fatal);
    const { id, ...job } = await recordOf(key);
    expect([job.state, job.counts.records, job.notes]).toEqual(['succeeded', 3, undefined]);
    expect(await outputOf(table)).toEqual({ 'a=1/x.jsonl': halved(1, 2), 'a=2/x.jsonl': halved(3) });
    expect(worker.announced.map((each) => each.id)).toContain(id);
  }
});

test('each upload of results has a checksum, which a bucket with Object Lock demands', async () => {
  const rows = (count, note) => `x,note\n${`1,${note}\n`.repeat(count)}`;
  await fill('locked', { 'small.csv': rows(1, 'a'), 'large.csv': rows(20, 'a'.repeat(300_000)) });
  const uploads = new Set();
  aws.intercept(({ action, bucket, request: { headers } }) => {
    if (bucket !== 'lake' || !/^(PutObject|UploadPart)$/.test(action)) return;
    if (!headers['x-amz-checksum-crc32']) throw new AwsError(400, 'InvalidRequest', 'No checksum.');
    uploads.add(action);
  });
  expect(await run('locked')).toMatchObject({
    state: 'succeeded',
    counts: { failed: 0 },
  });
  expect(uploads).toEqual(new Set(['PutObject', 'UploadPart']));
});

test('its messages are not of version 1, which release 0.1.0 would take, and one that is given up on fails the job', async () => {
  await fill('upgrade', { 'a.jsonl': '1\n' });
  const key = await ask('upgrade');
  await worker.step();
  const split = await worker.next();
  expect(JSON.parse(split)).toMatchObject({ version: 2, step: 'split' });
  await settleDeadLetter(aws.bucket, split);
  expect(await recordOf(key)).toMatchObject({ state: 'failed' });
});

describe('an output that holds files', () => {
  test("loses an earlier job's results of the same files, and the job notes the rest", async () => {
    await fill('again', { 'a.jsonl': '1\n', 'b.jsonl': '2\n', 'c.jsonl': '3\n' });
    await run('again');
    await fill('again', { 'a.jsonl': '10\n', 'b.jsonl': Buffer.from([0x1f, 0x8b, 8]) });
    await lake.delete('in/again/c.jsonl');
    expect((await run('again')).notes).toEqual([expect.stringContaining('also holds 1 file that')]);
    expect(await outputOf('again')).toEqual({ 'a.jsonl': halved(10), 'c.jsonl': halved(3) });
  });

  test('keeps the results of other data, unless the job says to overwrite them', async () => {
    await fill('monday', { 'part-0.jsonl': '1\n', 'part-1.jsonl': '2\n' });
    await fill('tuesday', { 'part-0.jsonl': '3\n' });
    await lake.put('out/monday/mine.jsonl', '{"prediction":0}\n');
    await run('monday');
    const output = 's3://lake/out/monday';
    expect((await run('tuesday', { output })).reason).toMatch(
      /part-0.jsonl" holds the results of other data/,
    );
    expect((await outputOf('monday'))['part-0.jsonl']).toEqual(halved(1));
    expect((await run('tuesday', { output, overwrite: true })).state).toBe('succeeded');
    expect(await outputOf('monday')).toEqual({ 'part-0.jsonl': halved(3), 'mine.jsonl': [0] });
  });

  test('never loses a file that no job wrote', async () => {
    await fill('taken', { 'a.jsonl': '1\n' });
    await lake.put('out/taken/a.jsonl', '{"prediction":0}\n');
    expect((await run('taken', { overwrite: true })).reason).toContain('no job wrote it');
    expect(await outputOf('taken')).toEqual({ 'a.jsonl': [0] });
  });

  test('keeps the results of the later of two jobs that run at once, and the earlier one fails', async () => {
    await fill('race', { 'a.jsonl': '1\n' });
    const earlier = await ask('race');
    await worker.step(2);
    const resume = await worker.pauseAt(await worker.next(), ({ key }) => key === 'out/race/a.jsonl');
    await fill('race', { 'a.jsonl': '2\n' });
    expect((await run('race')).state).toBe('succeeded');
    await resume();
    expect((await recordOf(earlier)).reason).toContain('a job that began after this one');
    expect(await outputOf('race')).toEqual({ 'a.jsonl': halved(2) });
  });

  test('is not given the results of two files under one name', async () => {
    await fill('twins', { 'a.dat': '[1]', 'a.dat.jsonl': '2\n' });
    expect((await run('twins')).reason).toContain('the results of two data files');
  });
});

test('data that is rewritten under a job fails it, and a retry leaves no results of the old files', async () => {
  await fill('moving', { 'old-0.jsonl': '1\n', 'old-1.jsonl': '2\n' });
  const key = await ask('moving');
  await worker.step(2);
  await lake.delete('in/moving/old-1.jsonl');
  await worker.drain();
  const { id, reason } = await recordOf(key);
  expect(reason).toContain('"in/moving/old-1.jsonl" was deleted');
  expect(await outputOf('moving')).toEqual({ 'old-0.jsonl': halved(1) });

  await lake.delete('in/moving/old-0.jsonl');
  await fill('moving', { 'new-0.jsonl': '1\n2\n' });
  await store.retry(id);
  await worker.drain();
  expect(await outputOf('moving')).toEqual({ 'new-0.jsonl': halved(1, 2) });
});

test('an archived file fails alone, and a denial fails the job at once and says what to grant', async () => {
  await fill('cold', { 'a.jsonl': '1\n', 'b.jsonl': '2\n' });
  const refuse = (refused, code) =>
    aws.intercept(({ key }) => {
      if (key === refused) throw new AwsError(403, code, 'No');
    });
  refuse('in/cold/b.jsonl', 'InvalidObjectState');
  expect(await run('cold')).toMatchObject({
    state: 'succeeded',
    firstError: expect.stringContaining('Glacier'),
  });
  refuse('in/cold/b.jsonl', 'AccessDenied');
  expect((await run('cold')).reason).toMatch(/cannot read "s3:..lake.in.cold.b.jsonl".* locationKeys/);
  refuse('out/cold/b.jsonl', 'AccessDenied');
  expect((await run('cold')).reason).toMatch(/cannot write "s3:..lake.out.cold.b.jsonl"/);
});

describe('the worker refuses', () => {
  test.each([
    [{ data: 's3://lake/inside/' }, '"data" is "s3://lake/inside/", which the deployment may not read'],
    [{ data: 's3://lake/out/t/' }, 'readLocations'],
    [{ data: 's3://lake/in/../out/t/' }, 'no ".", ".." or empty part'],
    [{ data: 's3://tensorlane/api-keys/' }, "the deployment's own files"],
    [{ data: 's3://tensorlane/' }, "the deployment's own files"],
    [{ output: 's3://tensorlane/capture/m/' }, "the deployment's own files"],
    [{ output: 's3://lake/outside/' }, 'writeLocations'],
    [{ output: 's3://lake/in/t/scores/' }, 'overlaps the data'],
    [{ output: 's3://gone/' }, 'there is no such bucket'],
    [{ data: 's3://lake/in/nothing' }, 'There are no data files at "s3://lake/in/nothing"'],
    [{ maxFailedPercent: '1' }, '"maxFailedPercent" is "1", but must be a number'],
    [{ schemaVersion: 2 }, 'from a later release'],
  ])('%j, and announces it with the metadata', async (fields, reason) => {
    const metadata = { taskToken: 'abc' };
    const { id } = await run('t', { ...fields, metadata });
    const failed = { id, state: 'failed', reason: expect.stringContaining(reason), options: { metadata } };
    expect(worker.announced.at(-1)).toMatchObject(failed);
  });

  test('captured traffic to a request that came through the API, and to no other', async () => {
    await aws.bucket.put('capture/half/a.jsonl', '1\n');
    const replay = { data: 's3://tensorlane/capture/half/' };
    expect((await run('replay', replay, 'batch/in/.jobs/.api/0f')).reason).toContain(
      "the deployment's own files",
    );
    expect((await run('replay', replay)).state).toBe('succeeded');
  });

  test('places that are named in the metadata of a dropped file', async () => {
    const Metadata = optionsMetadata({ submission: 'a', data: 's3://lake/in/t/' });
    await aws.bucket.put('batch/in/half/plain.jsonl', '1\n', { Metadata });
    await worker.drain();
    expect((await recordOf('batch/in/half/plain.jsonl')).reason).toContain(
      'Upload the file again without it',
    );
  });

  test('to retry a request that was not valid', async () => {
    const { id } = await run('t', { dat: 'x' });
    await expect(store.retry(id)).rejects.toThrow('is not valid');
  });
});
