import { execFileSync } from 'node:child_process';
import { readFileSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { startAws } from '../../support/aws.ts';
import { exported, lay } from '../../support/repository.ts';
import { eventually, scratchFolder, serve } from '../../support/tensorlane.ts';

const QUICK_LOOKS = ['--file_system_poll_wait_seconds', '0.1'];
const WEIGHTS = 'variables/variables.data-00000-of-00001';

/** Four callers who each keep a call to `m` under way. Each answer is `{status, version, y}`. */
function startLoad(server) {
  const answers = [];
  let stopped = false;
  const callers = [1, 2, 3, 4].map(async () => {
    while (!stopped) {
      const { status, headers, json } = await server.call('/v1/models/m:predict', { instances: [0] });
      answers.push({ status, version: Number(headers.get('x-model-version')), y: json.predictions?.[0] });
      await sleep(40);
    }
  });
  return {
    answers,
    reach: (version) => eventually(() => answers.at(-1)?.version === version),
    stop() {
      stopped = true;
      return Promise.all(callers);
    },
  };
}

const statusOf = async (server, name, version) =>
  (await server.call(`/v1/models/${name}/versions/${version}`)).json.model_version_status?.[0];

test('twenty swaps under load, with a corrupt version and a slow upload among them, fail no request', async () => {
  const aws = await startAws();
  const offsetOf = (version) => (version % 3) + 1;
  const folderOf = (version) => exported(`plus${offsetOf(version)}`);
  const put = (version, path, bytes = readFileSync(join(folderOf(version), path))) =>
    aws.bucket.put(`models/m/${version}/${path}`, bytes);
  await aws.upload(folderOf(1), 'models/m/1');
  const server = await serve(['s3://tensorlane/models', ...QUICK_LOOKS], { env: aws.env });
  const refusal = (version, text) =>
    eventually(async () => (await statusOf(server, 'm', version)).status.error_message.includes(text));
  const [corrupt, slow] = [7, 14];

  const load = startLoad(server);
  for (let version = 2; version <= 22; version++) {
    if (version === corrupt) {
      await put(version, WEIGHTS, readFileSync(join(folderOf(version), WEIGHTS)).fill(7));
      for (const path of ['variables/variables.index', 'saved_model.pb']) await put(version, path);
      await refusal(version, 'TensorFlow cannot load it');
      continue;
    }
    if (version === slow) {
      await put(version, 'saved_model.pb');
      await refusal(version, 'variables.index');
      await put(version, 'variables/variables.index');
      await eventually(
        async () => !(await statusOf(server, 'm', version)).status.error_message.includes('.index'),
      );
      await refusal(version, WEIGHTS);
      await put(version, WEIGHTS);
    } else await aws.upload(folderOf(version), `models/m/${version}`);
    await load.reach(version);
  }
  await load.stop();

  expect(load.answers.filter(({ status, version, y }) => status !== 200 || y !== offsetOf(version))).toEqual(
    [],
  );
  const answered = new Set(load.answers.map(({ version }) => version));
  expect([answered.size, answered.has(corrupt)]).toEqual([21, false]);
});

/** What a process and its children hold in memory, in MB. */
function residentMegabytes(pid) {
  const rows = execFileSync('ps', ['-A', '-o', 'pid=,ppid=,rss='], { encoding: 'utf8' }).trim().split('\n');
  const own = rows
    .map((row) => row.trim().split(/\s+/).map(Number))
    .filter((row) => row.slice(0, 2).includes(pid));
  return own.reduce((sum, [, , kilobytes]) => sum + kilobytes / 1000, 0);
}

test('twenty versions of a 50 MB model hold up no call to another, and leave the memory of one', async () => {
  const root = lay({ 'm/1/': 'plus1', 'large/1/': 'large' });
  const server = await serve([root, ...QUICK_LOOKS]);
  async function publish(version) {
    const link = join(scratchFolder(), 'link');
    symlinkSync(exported('large'), link);
    renameSync(link, join(root, 'large', String(version)));
    await eventually(async () => (await statusOf(server, 'large', version - 1)).state === 'END');
    const { headers, json } = await server.call('/v1/models/large:predict', { instances: [21] });
    expect([headers.get('x-model-version'), json]).toEqual([String(version), { predictions: [42] }]);
  }

  const load = startLoad(server);
  lay({ 'm/2/': 'plus2' }, root);
  await publish(2);
  await load.reach(2);
  await load.stop();
  expect(load.answers.filter(({ status, version, y }) => status !== 200 || y !== version)).toEqual([]);

  const withOne = residentMegabytes(server.child.pid);
  for (let version = 3; version <= 21; version++) await publish(version);
  // Had the versions stayed, it would be 950 MB more.
  expect(residentMegabytes(server.child.pid) - withOne).toBeLessThan(75);
});
