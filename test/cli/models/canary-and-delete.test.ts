/** `push --canary` and `delete`, against `dev`. The exports `plusN` add N, so an answer tells which files gave it. */
import { rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { uploadCanary } from '../../../cli/models/canary.ts';
import { findDependents } from '../../../cli/models/dependents.ts';
import { planUpload } from '../../../cli/models/upload.ts';
import { JobStore } from '../../../contracts/jobs/store.ts';
import { findModel } from '../../../gpu-worker/repository/open-model.ts';
import { startAws } from '../../support/aws.ts';
import { runCommand } from '../../support/commands.ts';
import { startDev } from '../../support/dev.ts';
import { exported, lay } from '../../support/repository.ts';
import { eventually, tensorlane } from '../../support/tensorlane.ts';

const ENSEMBLE = `platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 }
ensemble_scheduling { step { model_name: "step" model_version: 1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }`;
const oneVersion = ['share', 'failing', 'shared', 'gone', 'gone-2', 'trial', 'step', 'labelled'];
const models = lay({
  ...Object.fromEntries(oneVersion.map((name) => [`${name}/1/`, 'plus1'])),
  ...Object.fromEntries(['gone', 'step', 'labelled'].map((name) => [`${name}/2/`, 'plus2'])),
  'many/1/': 'plus1',
  'many/002/': 'plus2',
  'many/20/': 'plus3',
  'labelled/model.yaml': 'labels: {old: 1}',
  'shared/model.yaml': 'strict_json: true',
  'chain/config.pbtxt': ENSEMBLE,
});
let dev = await startDev(['--models', models]);

const run = (name, ...args) => runCommand(name, ['--url', dev.url, ...args]);
const push = (kind, name, ...args) => run('push', exported(kind), '--name', name, '--no-check', ...args);
const keysUnder = async (prefix) => (await dev.bucket.list(prefix)).map(({ key }) => key);
const predict = (name) => dev.call(`/v1/models/${name}:predict`, { instances: [0] });
const added = (name) => predict(name).then(({ json, text }) => json.predictions?.[0] ?? text);
async function answers(name, count = 20) {
  const all = [];
  while (all.length < count) all.push(await added(name));
  return all;
}

/** The answer to each call that was made, one after another, while `work` ran. */
async function answersDuring(name, work) {
  const all = [];
  let isOver = false;
  const calling = (async () => {
    for (; !isOver; await sleep(50)) all.push(await added(name));
  })();
  await work().finally(() => {
    isOver = true;
  });
  await calling;
  return all;
}

describe('push --canary', () => {
  test('gives the version its share from the first call on, until it is rolled back or promoted', async () => {
    const during = await answersDuring('share', async () => {
      expect(await push('plus2', 'share', '--canary', '20')).toContain(
        'version 2 is a canary for 20% of the calls, beside version 1',
      );
    });
    const all = [...during, ...(await answers('share'))];
    // At 20%, the canary's turns are never neighbours.
    expect(all.join('')).toMatch(/^(1|2(?!2))+$/);
    expect(all).toContain(2);
    await expect(push('plus3', 'share', '--canary', '5')).rejects.toThrow(
      'version 2 is already a canary for 20%',
    );

    await run('rollback', 'share');
    await eventually(async () => !(await answers('share')).includes(2));
    await push('plus3', 'share', '--canary', '99.9%');
    await run('promote', 'share');
    expect(await run('models', 'share')).toMatch(/3 +available +100%\nshare +2 +unload/);
    expect(await push('plus1', 'share')).toContain('share version 4 is serving.');
  });

  test("a request for metadata is about the stable version, and takes none of the canary's turns", async () => {
    await push('renamed', 'share', '--canary', '99.9');
    for (const path of ['/v2/models/share', '/v2/models/share/config', '/v1/models/share/metadata']) {
      expect((await dev.call(path)).text).not.toContain('features');
      const { replies } = await dev.bucket.getJson('state/descriptions/share.json');
      expect(replies[path].body).not.toContain('features');
    }
    expect((await dev.call('/v2/models/share/versions/5')).text).toContain('features');
  });

  test.each(['0', '100', '-5', 'ten', '1e1', ''])('refuses the share %j', async (percent) => {
    await expect(push('plus1', 'share', '--canary', percent)).rejects.toThrow('above 0 and below 100');
  });

  test('refuses a first version, and settings that would apply to the stable version too', async () => {
    await expect(push('plus1', 'new', '--canary', '10')).rejects.toThrow(
      'Push its first version without --canary',
    );
    const withSettings = (text) => join(lay({ 'shared/7/': 'plus2', 'shared/model.yaml': text }), 'shared');
    const canary = (text) => run('push', withSettings(text), '--canary', '10', '--no-check', '--dry-run');
    await expect(canary('strict_json: false')).rejects.toThrow(
      /would change "model.yaml" .* for every version/,
    );
    expect(await canary('strict_json: true')).toMatch(/Would upload 4 files .* a canary for 10%/);
    expect(await keysUnder('models/new/')).toEqual([]);
  });

  test('that breaks off, or cannot be loaded, leaves the model as it was', async () => {
    const before = await keysUnder('models/failing/');
    const folder = join(lay({ 'm/': 'plus2' }), 'm');
    const plan = await planUpload(await findModel(folder, undefined));
    rmSync(join(folder, 'fingerprint.pb'));
    await expect(uploadCanary(dev.bucket, {}, 'failing', plan, 10)).rejects.toThrow(
      /fingerprint.pb.*failing is as it was/,
    );
    truncateSync(join(folder, 'variables/variables.data-00000-of-00001'), 2);
    await expect(push(folder, 'failing', '--canary', '10')).rejects.toThrow(
      /TensorFlow cannot load it.*failing is as it was/s,
    );
    expect(await keysUnder('models/failing/')).toEqual(before);
    expect(await run('models', 'failing')).toMatch(/NOTE\nfailing +1 +available +100%\n$/);
  });
});

describe('delete', () => {
  test('with no terminal and no --yes, says what it would do and does nothing', async () => {
    const { code, stderr } = await tensorlane(['delete', 'gone'], { env: dev.env, input: 'y\n' });
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/deletes gone \(8 files.*from dev.*give --yes/),
    ]);
    expect(await added('gone')).toBe(2);
  });

  test('leaves nothing of a model, and all of one whose name begins the same', async () => {
    await run('rollback', 'gone');
    for (const key of [
      'capture/gone/a',
      'capture/gone-2/a',
      'state/verdicts/gone.json',
      'models/gone/.hidden',
    ])
      await dev.bucket.put(key, '{}');
    const others = (await keysUnder('')).filter((key) => key.includes('gone-2'));
    const body = '{"instances":[0]}';
    const order = { path: '/v1/models/gone:predict', sizeBytes: body.length };
    const { id, uploadUrl } = (await dev.call('/v1/requests', order)).json;
    expect(await run('delete', 'gone', '--yes')).toMatch(
      /Deleted gone \(9 files, .*, and 1 file of captured requests\)/,
    );
    expect((await keysUnder('')).filter((key) => key.includes('gone'))).toEqual(others);
    expect([(await predict('gone')).status, await added('gone-2')]).toEqual([404, 1]);
    await expect(run('delete', 'gone', '--yes')).rejects.toThrow('There is no model "gone"');

    // A request that was accepted before the deletion reaches the queue after it.
    await fetch(uploadUrl, { method: 'PUT', body });
    await eventually(async () => (await dev.call(`/v1/requests/${id}`)).status === 404);
    expect((await dev.call(`/v1/requests/${id}`)).text).toContain('not found for request: Latest(gone)');

    // Version 2 of the model before had been rolled back.
    await push('plus2', 'gone');
    expect(await push('plus3', 'gone')).toContain('gone version 2 is serving');
    expect(await added('gone')).toBe(3);
  });

  test('moves the calls before it deletes the version that serves, and its number is not given out again', async () => {
    const all = await answersDuring('many', () => run('delete', 'many', '20', '--yes'));
    expect(all.join('')).toMatch(/^3*2+$/);
    expect((await predict('many/versions/20')).status).toBe(404);
    expect(await keysUnder('models/many/002/')).toHaveLength(4);
    expect(await push('plus1', 'many')).toContain('many version 21 is serving');
  });

  test("ends a canary's trial, and never leaves a canary with all the calls", async () => {
    await push('plus2', 'trial', '--canary', '20');
    await expect(run('delete', 'trial', '1', '--yes')).rejects.toThrow(
      'each other version has failed, is on trial',
    );
    const all = await answersDuring('trial', () => run('delete', 'trial', '2', '--yes'));
    expect(all.join('')).toMatch(/^(1|2(?!2))+$/);
    await dev.upload(exported('plus3'), 'models/trial/2');
    await eventually(async () => (await answers('trial', 10)).every((each) => each === 3));
  });

  test.each([
    [['gone-2', '1'], 'It is the only version'],
    [['gone-2', '7'], 'gone-2 has no version 7. Its versions: 1.'],
    [['labelled', '1'], 'The label "old" names it'],
    [['step'], 'These ensembles call it: "chain"'],
    [['step', '1'], 'These ensembles call it: "chain"'],
    [['../batch'], 'cannot name a model'],
    [[''], 'cannot name a model'],
  ])('refuses %j', async (args, reason) => {
    const before = await keysUnder('models/');
    await expect(run('delete', ...args, '--yes')).rejects.toThrow(reason);
    expect(await keysUnder('models/')).toEqual(before);
  });

  test('wakes no worker for a version that does not serve, and the sleeping fleet no longer tells of it', async () => {
    await dev.stop();
    dev = await startDev(['--asleep', '--no-cpu-lane'], { dataDir: dev.dataDir });
    await run('delete', 'many', '2', '--yes');
    const { json } = await dev.call('/v1/models/many');
    expect(json.model_version_status.map(({ version }) => version)).toEqual(['21', '1']);
    expect((await dev.call('/v2/models/many/versions/2')).status).toBe(404);
    expect(dev.log()).not.toContain('Waking the worker');
  });
});

test("a running job holds its model's version, and those of an ensemble's steps", async () => {
  const { bucket } = await startAws();
  const store = new JobStore(bucket);
  await bucket.put('models/chain/config.pbtxt', ENSEMBLE.replace('model_version: 1', 'model_version: -1'));
  async function job(model, fields) {
    await bucket.put(`batch/in/${model}/a.csv`, '1');
    return (
      await store.update(await store.claim(`batch/in/${model}/a.csv`), (record) => ({ ...record, ...fields }))
    ).record.id;
  }
  const direct = await job('m', { modelVersion: 2 });
  const through = await job('chain', { modelVersion: 1, modelPin: { version: 1, steps: [{ version: 4 }] } });
  await job('ended', { modelVersion: 1, state: 'succeeded' });
  const holders = async (name, version?) => (await findDependents(bucket, { name, version })).join();
  expect(await Promise.all([holders('m'), holders('m', 2), holders('step', 4)])).toEqual(
    [direct, direct, through].map((id) => expect.stringContaining(id)),
  );
  expect(await Promise.all([holders('m', 1), holders('step', 3), holders('ended')])).toEqual(['', '', '']);
});
