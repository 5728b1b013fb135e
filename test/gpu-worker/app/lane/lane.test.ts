/** What the lane's bundle answers, declines and stores. It is frozen after every call. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { GetObjectCommand } from '@aws-sdk/client-s3';
import { getSignedUrl } from '@aws-sdk/s3-request-presigner';
import { afterEach, describe, expect, test } from '@jest/globals';
import { descriptionKey, heartbeatKey } from '../../../../contracts/aws/bucket-keys.ts';
import { readVerdict } from '../../../../contracts/fleet/lane.ts';
import { readDescription, readModelDocs } from '../../../../contracts/fleet/model-descriptions.ts';
import { announceModelChange } from '../../../../contracts/fleet/signals.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import {
  changeRollout,
  readRollout,
  withRollback,
} from '../../../../gpu-worker/repository/rollout/record.ts';
import { AwsError, startAws } from '../../../support/aws.ts';
import { startLane, treeOf } from '../../../support/lane.ts';
import { fixtures } from '../../../support/python.ts';
import { exported } from '../../../support/repository.ts';
import { tablePython } from '../../../support/table-python.ts';
import { eventually } from '../../../support/tensorlane.ts';

const counter = join(fixtures('batch-files'), 'counter/1');
const aws = await startAws();
const { bucket } = aws;
const lane = await startLane(aws, { diskMb: 128, env: { TENSORLANE_PYTHON: await tablePython() } });

afterEach(() => aws.intercept());

/** Uploads as `lay` does: a path that ends in `/` gets the named export, and any other the text. */
async function put(entries) {
  for (const [path, content] of Object.entries(entries)) {
    if (path.endsWith('/')) await aws.upload(exported(content), `models/${path.slice(0, -1)}`);
    else await bucket.put(`models/${path}`, content);
  }
  await announceModelChange(bucket);
}

/** The lane looks for changes at most once a second. */
const untilItLooksAgain = () => sleep(1100);
const answerOf = async (name, route?) => (await lane.predict(name, [0], { route })).predictions?.[0];
const statesOf = async (name) => (await readDescription(bucket, name))?.versions.map(({ state }) => state);

describe('a request', () => {
  test('loads only its own model, whatever the others say of preloading', async () => {
    await put({ 'a/1/': 'plus1', 'eager/1/': 'plus2', 'eager/model.yaml': 'pinned: true\npreload: true' });
    expect(await lane.predict('a', [1, 2])).toMatchObject({
      outcome: 'answered',
      status: 200,
      headers: { 'content-length': '25', 'x-model-version': '1' },
      text: '{"predictions":[2.0,3.0]}',
    });
    expect(lane.log).not.toContain('Loaded eager');
  });

  test('leaves a verdict and a description of a model that had none, and its metrics, before the freeze', async () => {
    expect(await readVerdict(bucket, 'a')).toMatchObject({
      loadMs: expect.any(Number),
      runMs: expect.any(Number),
    });
    expect(await readDescription(bucket, 'a')).toMatchObject({ defaultVersion: 1, writtenBy: 'cpu-lane' });
    const lines = () => lane.metrics.trim().split('\n').map(JSON.parse);
    await eventually(() => lines().some(({ Model, Requests }) => Model === 'a' && String(Requests) === '1'));
  });

  test('to a model that is known costs at most one HEAD of the bucket', async () => {
    await untilItLooksAgain();
    await answerOf('a');
    await untilItLooksAgain();
    aws.calls.length = 0;
    await answerOf('a');
    expect(aws.calls.map(({ action }) => action)).toEqual(['HeadObject']);
  });

  test("gets the engine's own errors", async () => {
    expect(await lane.predict('a', ['text'])).toMatchObject({ outcome: 'answered', status: 400 });
    expect(await lane.predict('a', [1], { route: '/versions/7' })).toMatchObject({ status: 404 });
    expect(await lane.predict('absent', [1])).toMatchObject({ status: 404 });
    expect(await readVerdict(bucket, 'absent')).toBeUndefined();
  });

  test('may have its body in S3, and an answer of many megabytes', async () => {
    await put({ 'tile/1/': packagePath('scripts/smoke/model') });
    await bucket.put('held', JSON.stringify({ inputs: { x: [[2]], repeats: 2_000_000 } }));
    const bodyUrl = await getSignedUrl(aws.s3, new GetObjectCommand({ Bucket: bucket.name, Key: 'held' }));
    const { text } = await lane.predict('tile', [], { body: undefined, bodyUrl });
    expect(text === `{"outputs":[[${Array(2_000_000).fill('3.0')}]]}`).toBe(true);
  });

  test('does not wait for a batch to fill', async () => {
    await put({ 'patient/1/': 'plus1', 'patient/1/model.yaml': 'batching: {max_delay_ms: 60000}' });
    lane.settings.timeoutSeconds = 60;
    expect(await answerOf('patient')).toBe(1);
    lane.settings.timeoutSeconds = 300;
  });

  test('of an unknown type is declined', async () => {
    expect(await lane.invoke({ type: 'other' })).toMatchObject({ outcome: 'declined', kind: 'unavailable' });
  });
});

describe('rollouts', () => {
  test('the first request after an upload, a label or a rollback follows it', async () => {
    await put({ 'm/1/': 'plus1' });
    expect(await answerOf('m')).toBe(1);
    await put({ 'm/2/': 'plus2', 'm/3/': 'plus3', 'm/model.yaml': 'labels: {old: 1}' });
    await untilItLooksAgain();
    expect([
      await answerOf('m'),
      await answerOf('m', '/labels/old'),
      await answerOf('m', '/versions/1'),
    ]).toEqual([3, 1, 1]);
    await changeRollout(bucket, 'm', (record) => withRollback(record, 3, 'it adds too much'));
    await untilItLooksAgain();
    expect(await answerOf('m')).toBe(2);
  });

  test('a version that is still uploading disturbs nothing', async () => {
    await put({ 'm/4/_UPLOADING': '', 'm/4/': 'plus1' });
    await untilItLooksAgain();
    expect(await lane.predict('m', [0])).toMatchObject({ predictions: [2], cold: false });
  });

  test('a rollback to a version that cannot load leaves the later one serving, as on a worker', async () => {
    await put({ 'r/1/saved_model.pb': 'not a model', 'r/2/': 'plus2' });
    await changeRollout(bucket, 'r', (record) => withRollback(record, 2, 'it adds too much'));
    await lane.check('r');
    expect([await statesOf('r'), await answerOf('r')]).toEqual([['available', 'failed'], 2]);
  });

  test('a canary does not stand in for a stable version that cannot load, as on a worker', async () => {
    await put({
      's/1/saved_model.pb': 'not a model',
      's/2/': 'plus2',
      's/model.yaml': 'canary: {version: 2}',
    });
    expect(await lane.predict('s', [0])).toMatchObject({
      status: 503,
      text: expect.stringMatching(/Version 1 of model .* failed to load/),
    });
    expect(await answerOf('s', '/versions/2')).toBe(2);
  });

  test('a canary gets its share', async () => {
    await put({ 'c/1/': 'plus1', 'c/2/': 'plus2', 'c/model.yaml': 'canary: {version: 2, percent: 25}' });
    const answers = [];
    while (answers.length < 40) answers.push(await answerOf('c'));
    expect(Math.abs(answers.filter((y) => y === 2).length - 10)).toBeLessThanOrEqual(3);
  });

  test.each(['canary', 'shadow'])(
    'a failing %s is rolled back in the bucket before the freeze',
    async (mode) => {
      const yaml = `${mode}: {version: 2, percent: 100, min_requests: 2}`;
      await put({ [`${mode}/1/`]: 'plus1', [`${mode}/2/`]: 'brittle', [`${mode}/model.yaml`]: yaml });
      for (const x of [50, 60]) expect((await lane.predict(mode, [x])).predictions).toEqual([x + 1]);
      expect((await readRollout(bucket, mode)).record.rolledBack[2]).toContain('failed 2 of 2 calls');
    },
  );

  test('an ensemble is served while all its steps fit, and declined once one does not', async () => {
    const step = (model, from, to) =>
      `{ model_name: "${model}" model_version: -1 input_map { key: "x" value: "${from}" } output_map { key: "y" value: "${to}" } }`;
    const tensor = (name) => `[{ name: "${name}" data_type: TYPE_FP32 dims: [-1] }]`;
    await put({
      'first/1/': 'plus1',
      'second/1/': 'plus2',
      'both/config.pbtxt': `platform: "ensemble" input ${tensor('x')} output ${tensor('y')}
        ensemble_scheduling { step [${step('first', 'x', 'half')}, ${step('second', 'half', 'y')}] }`,
    });
    expect(await answerOf('both')).toBe(3);
    await put({ 'second/model.yaml': 'device: gpu' });
    expect(await lane.check('both')).toMatchObject({ outcome: 'declined', kind: 'gpu-only' });
    expect(await answerOf('first')).toBe(1);
  });
});

describe('a model that does not fit', () => {
  test.each([
    ['gpu-only', { '2/': 'plus2', '2/model.yaml': 'device: gpu' }, '"device: gpu"'],
    ['too-large', { '2/': 'plus2', 'model.yaml': 'memory_mb: 1600' }, '1.7 GB of memory'],
    ['generates-text', { '2/model.gguf': 'weights' }, 'generates text'],
    ['changes-state', { '2/': counter }, 'AssignAddVariableOp'],
  ])('as %s is declined, is no failed version, and has no older one stand in', async (kind, files, words) => {
    await put({ [`${kind}/1/`]: 'plus1' });
    expect(await lane.check(kind)).toMatchObject({ outcome: 'done' });
    await put(
      Object.fromEntries(Object.entries(files).map(([path, content]) => [`${kind}/${path}`, content])),
    );

    const unfit = { kind, reason: expect.stringContaining(words) };
    await untilItLooksAgain();
    expect(await lane.predict(kind, [1])).toMatchObject({ outcome: 'declined', ...unfit });
    expect((await readVerdict(bucket, kind)).unfit).toMatchObject(unfit);
    expect(await lane.check(kind)).toMatchObject({ outcome: 'declined', ...unfit });
    expect(await statesOf(kind)).toEqual(['available']);
    expect(lane.log).not.toContain(`${kind} version 2 failed`);
  });

  test('is told to be a language model by its settings, before its weights are fetched', async () => {
    await put({
      'llm/1/config.json': '{"architectures":["LlamaForCausalLM"]}',
      'llm/1/model.safetensors': 'weights',
    });
    aws.calls.length = 0;
    expect(await lane.check('llm')).toMatchObject({ kind: 'generates-text' });
    expect(aws.calls.filter(({ key }) => key?.endsWith('.safetensors'))).toEqual([]);
  });

  test('fits again once it is rolled back', async () => {
    await changeRollout(bucket, 'gpu-only', (record) => withRollback(record, 2, 'no GPU'));
    expect(await lane.check('gpu-only')).toMatchObject({ outcome: 'done' });
    expect([await answerOf('gpu-only'), (await readVerdict(bucket, 'gpu-only')).unfit]).toEqual([
      1,
      undefined,
    ]);
  });

  test('counts all the versions that it serves', async () => {
    await put({ 'pair/1/': 'plus1', 'pair/2/': 'plus2', 'pair/model.yaml': 'memory_mb: 900\nversions: all' });
    expect(await lane.check('pair')).toMatchObject({ kind: 'too-large' });
  });
});

describe('room', () => {
  test('is made in memory by evicting the least recently used', async () => {
    const yaml = 'memory_mb: 1000';
    await put({ 'p/1/': 'plus1', 'p/model.yaml': yaml, 'q/1/': 'plus2', 'q/model.yaml': yaml });
    expect([await answerOf('p'), await answerOf('q'), await answerOf('p')]).toEqual([1, 2, 1]);
    expect(lane.log).toMatch(/Evicting p .*Evicting q /s);
  });

  test('is made on the disk, which holds two of these three', async () => {
    await put({ 'd1/1/': 'large', 'd2/1/': 'large', 'd3/1/': 'large' });
    for (const name of ['d1', 'd2', 'd3', 'd1'])
      expect((await lane.predict(name, [21])).predictions).toEqual([42]);
    expect(lane.log).toContain('Evicting d1 to make room on the disk');
  });
});

describe('a check', () => {
  test('describes a broken version as failed, and the one before it goes on serving', async () => {
    await put({ 'b/1/': 'plus1', 'b/2/saved_model.pb': 'not a model' });
    expect(await lane.check('b')).toMatchObject({ outcome: 'done' });
    expect([await statesOf('b'), await answerOf('b')]).toEqual([['failed', 'available'], 1]);
    expect(await readModelDocs(bucket, 'b')).toMatchObject({ version: 1 });
  });

  test('leaves that version to the fleet once a worker has loaded it', async () => {
    const versions = [{ version: 2, state: 'available' }];
    await bucket.putJson(descriptionKey('b'), { version: 1, name: 'b', versions, labels: {}, replies: {} });
    expect(await lane.predict('b', [0])).toMatchObject({ outcome: 'declined', kind: 'fails-here' });
    expect(await statesOf('b')).toEqual(['available']);
  });

  test('is declined while the files cannot be fetched, and passes once they can', async () => {
    await put({ 'far/1/': 'plus1', 'far/2/': 'plus2' });
    aws.intercept(({ action, key }) => {
      if (action === 'GetObject' && key.startsWith('models/far/2/'))
        throw new AwsError(403, 'AccessDenied', 'no');
    });
    expect(await lane.check('far')).toMatchObject({ outcome: 'declined', kind: 'unavailable' });
    aws.intercept();
    expect([(await lane.check('far')).outcome, await answerOf('far')]).toEqual(['done', 2]);
  });

  test('deletes nothing while the bucket cannot be listed', async () => {
    aws.intercept(({ action }) => {
      if (action === 'ListObjectsV2') throw new AwsError(403, 'AccessDenied', 'no');
    });
    expect(await lane.check('far')).toMatchObject({ outcome: 'declined', kind: 'unavailable' });
    aws.intercept();
    expect(await statesOf('far')).toEqual(['available', 'unloaded']);
  });

  test('deletes what is stored of a model that is gone', async () => {
    for (const { key } of await bucket.list('models/far/')) await bucket.delete(key);
    expect(await lane.check('far')).toMatchObject({ outcome: 'done' });
    expect((await bucket.list('state/')).filter(({ key }) => key.endsWith('/far.json'))).toEqual([]);
  });

  test('leaves the description to a worker that is ready', async () => {
    await put({ 'w/1/': 'plus1' });
    const beat = () => bucket.putJson(heartbeatKey('i-1'), { version: 1, id: 'i-1', state: 'ready' });
    aws.intercept(({ action, key }) => action === 'PutObject' && key.startsWith('state/verdicts/') && beat());
    await lane.check('w');
    await bucket.delete(heartbeatKey('i-1'));
    expect([await statesOf('w'), (await readVerdict(bucket, 'w')).name]).toEqual([undefined, 'w']);
  });

  test('of every model is what a warm-up does', async () => {
    await lane.invoke({ type: 'warm' });
    expect([await statesOf('w'), await statesOf('eager')]).toEqual([['available'], ['available']]);
  });
});

describe('a crash or a hang', () => {
  const CODE = `import os, signal, time
def predict(instances):
    if instances == ["host"]: os.abort()
    if instances == ["engine"]: os.kill(os.getppid(), signal.SIGKILL)
    if instances in (["engine"], ["hang"]): time.sleep(3600)
    if instances == ["error"]: raise RuntimeError("its own fault")
    return instances
`;
  const interruptionsOf = async (name) => (await readVerdict(bucket, name)).interruptions;

  test("is not what a model's own error is", async () => {
    await put({ 'py/1/model.py': CODE });
    expect(await lane.predict('py', ['error'])).toMatchObject({ outcome: 'answered', status: 500 });
  });

  test.each([
    ['host', 'fails-here', 'SIGABRT'],
    ['engine', 'fails-here', 'was killed'],
    ['hang', 'too-slow', 'was stopped'],
  ])('of the %s costs one request', async (how, kind, words) => {
    // The lane keeps the last 15 seconds for itself.
    if (how === 'hang') lane.settings.timeoutSeconds = 18;
    const reply = await lane.predict('py', [how]);
    lane.settings.timeoutSeconds = 300;
    expect(reply).toMatchObject({ outcome: 'declined', kind, reason: expect.stringContaining(words) });
    expect(await interruptionsOf('py')).toBe(1);
    expect((await lane.predict('py', ['fine'])).predictions).toEqual(['fine']);
    expect(await interruptionsOf('py')).toBeUndefined();
  });

  test('twice in a row leaves the model to the fleet, until it changes', async () => {
    for (const how of ['host', 'host']) await lane.predict('py', [how]);
    const unfit = { kind: 'fails-here', reason: expect.stringContaining('2 calls in a row') };
    expect(await lane.predict('py', ['fine'])).toMatchObject(unfit);
    expect(await lane.check('py')).toMatchObject(unfit);
    expect(await statesOf('py')).toEqual(['available']);
    await put({ 'py/2/model.py': CODE });
    expect(await lane.check('py')).toMatchObject({ outcome: 'done' });
  });

  test('in a load is no failed version', async () => {
    await put({ 'aborts/1/model.py': 'import os\nos.abort()\ndef predict(instances): pass' });
    expect(await lane.check('aborts')).toMatchObject({ outcome: 'declined', kind: 'fails-here' });
    expect(await statesOf('aborts')).toBeUndefined();
  });

  test('is not what a freeze is, though it outlasts the limit of a run', async () => {
    await put({ 'brief/1/model.py': CODE, 'brief/model.yaml': 'load: {max_run_seconds: 5}' });
    await lane.predict('brief', ['fine']);
    const before = treeOf(lane.pid);
    await sleep(5500);
    expect(await lane.predict('brief', ['fine'])).toMatchObject({ predictions: ['fine'], cold: false });
    expect(treeOf(lane.pid)).toEqual(before);
  });
});
