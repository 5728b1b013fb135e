import { describe, expect, test } from '@jest/globals';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { NO_METRICS } from '../../../../gpu-worker/platform/metrics.ts';
import { TrafficSplit } from '../../../../gpu-worker/repository/rollout/traffic-split.ts';
import { LoadedVersion } from '../../../../gpu-worker/repository/version.ts';
import { lay, open } from '../../../support/repository.ts';
import { eventually } from '../../../support/tensorlane.ts';

const onTrial = (kind, yaml) => lay({ 'm/1/': 'plus1', 'm/2/': kind, 'm/model.yaml': yaml });

async function askOften(ask, count, x = 0, ref: unknown = 'm') {
  const answers = [];
  for (let i = 0; i < count; i++) answers.push(await ask(ref, x));
  return answers;
}

describe('a canary', () => {
  test('answers its share of unlabelled calls, and none of a job', async () => {
    const { ask, repository, measured } = await open(onTrial('plus2', 'canary: {version: 2, percent: 20}'));
    expect(repository.status('m')).toMatchObject({
      defaultVersion: 1,
      trial: { mode: 'canary', version: 2, percent: 20 },
    });
    const answers = await askOften(ask, 200);
    expect(answers.every(({ version, y }) => y === version)).toBe(true);
    const share = answers.filter(({ version }) => version === 2).length;
    expect(Math.abs(share - 40)).toBeLessThanOrEqual(2);
    expect(measured['VersionRequests/2']).toHaveLength(share);
    expect(measured['VersionLatency/1']).toHaveLength(200 - share);
    expect(new Set(measured['VersionAgreement/2'])).toEqual(new Set([0]));

    const forJob = await askOften(ask, 20, 0, { name: 'm', forJob: true });
    expect(forJob.every(({ version }) => version === 1)).toBe(true);
  });

  test.each([
    ['fails in the graph', 'brittle', 'indices'],
    ['takes other inputs', 'renamed', 'features'],
  ])('that %s is rolled back, and no caller sees an error', async (_, kind, clue) => {
    const { ask, statusOf, measured, inMemory } = await open(
      onTrial(kind, 'canary: {version: 2, percent: 50, min_requests: 10}'),
    );
    expect(await askOften(ask, 60, 50)).toEqual(Array(60).fill({ version: 1, y: 51 }));
    expect(statusOf('m', 2).reason).toMatch(
      /^Rolled back: as a canary it failed 10 of 10 calls, over the limit of 5%/,
    );
    expect(statusOf('m', 2).reason).toContain(clue);
    expect(measured.Rollbacks).toEqual([1]);
    expect(measured['VersionErrors/2']).toHaveLength(10);
    expect(inMemory()).toEqual(['m/1']);
  });

  test('stays while its errors are within the stated rate, and goes when a late run of them passes it', async () => {
    const { ask, measured } = await open(
      onTrial('brittle', 'canary: {version: 2, percent: 100, max_error_percent: 10}'),
    );
    await askOften(ask, 400, 1);
    await askOften(ask, 20, 50);
    expect(measured.Rollbacks).toBeUndefined();
    await ask('m', 50);
    expect(measured.Rollbacks).toEqual([1]);
  });

  test('is not blamed for calls that the stable version refuses too', async () => {
    const root = lay({
      'm/1/': 'brittle',
      'm/2/': 'brittle',
      'm/model.yaml': 'canary: {version: 2, percent: 100, min_requests: 1}',
    });
    const { ask, repository } = await open(root);
    for (let i = 0; i < 5; i++) await expect(ask('m', 50)).rejects.toMatchObject({ kind: 'invalid' });
    expect(repository.status('m').trial.version).toBe(2);
  });

  test('is judged by how its leases end, where no second try is possible', async () => {
    const { repository, statusOf, measured } = await open(
      onTrial('plus2', 'canary: {version: 2, percent: 100, min_requests: 2}'),
    );
    const endWith = async (error?) => (await repository.acquire({ name: 'm' })).release(error);
    // These neither ran the model nor were failed by it.
    await endWith();
    for (const kind of ['invalid', 'cancelled', 'busy']) await endWith(new TensorlaneError(kind, kind));
    expect(measured['VersionRequests/2']).toBeUndefined();

    await endWith(new Error('The stream broke.'));
    await endWith(new TensorlaneError('timeout', 'The stream stalled.'));
    expect(statusOf('m', 2).reason).toMatch(/failed 2 of 2 calls.*The stream stalled/);
    await eventually(() => statusOf('m', 2).state === 'unloaded');
  });

  test('that generates text, and so makes no tensor calls, has its successes counted too', () => {
    const [stable, canary] = [1, 2].map(
      (version) =>
        new LoadedVersion({ name: 'm', version, model: { kind: 'generator' } }, '', { ram: 0, gpu: 0 }),
    );
    const config = { mode: 'canary', version: 2, percent: 100, minRequests: 4, maxErrorPercent: 25 };
    const rollbacks = [];
    const split = new TrafficSplit(stable, canary, config, NO_METRICS, (reason) => rollbacks.push(reason));
    const broken = new Error('The stream broke.');
    for (const error of [undefined, undefined, undefined, broken]) split.lease(undefined).release(error);
    expect(rollbacks).toEqual([]);
    split.lease(undefined).release(broken);
    expect(rollbacks).toEqual([expect.stringContaining('failed 2 of 5 calls')]);
  });

  test('that was rolled back is followed on trial by the next version', async () => {
    const root = onTrial('renamed', 'canary: {version: 2, percent: 100, min_requests: 1}');
    const { ask, repository } = await open(root);
    await ask('m');
    lay({ 'm/3/': 'plus3' }, root);
    await eventually(() => repository.status('m').trial?.version === 3);
    expect(repository.status('m').defaultVersion).toBe(1);
  });
});

describe('a shadow', () => {
  test('answers no caller, and its agreement with the stable version is measured', async () => {
    const { ask, measured } = await open(onTrial('brittle', 'shadow: {version: 2}'));
    // The shadow rounds x down, so it agrees on 3 and differs on 3.5.
    expect(await ask('m', 3)).toEqual({ version: 1, y: 4 });
    await eventually(() => measured['VersionAgreement/2']);
    expect(await ask('m', 3.5)).toEqual({ version: 1, y: 4.5 });
    await eventually(() => measured['VersionAgreement/2'].length === 2);
    expect(measured['VersionAgreement/2']).toEqual([100, 0]);
  });

  test('that fails is rolled back', async () => {
    const { ask, statusOf } = await open(onTrial('brittle', 'shadow: {version: 2, min_requests: 5}'));
    expect(await askOften(ask, 10, 50)).toEqual(Array(10).fill({ version: 1, y: 51 }));
    await eventually(() => statusOf('m', 2).reason?.startsWith('Rolled back: as a shadow'));
  });
});
