/** A Python model's way from a machine with an empty cache to a worker. Each test goes on from the one before it. */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { whyNotPublished } from '../../../cli/models/environment.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { startDev } from '../../support/dev.ts';
import { makeWheel, startPackageIndex } from '../../support/package-index.ts';
import { eventually, scratchFolder, tensorlane } from '../../support/tensorlane.ts';
import { torchPython } from '../../support/torch-python.ts';

const python = await torchPython();
const laptop = { TENSORLANE_CACHE_DIR: scratchFolder(), TENSORLANE_PYTHON: '' };
const index = await startPackageIndex();
index.add('factor', '3.0');
index.add('needy', '1.0', { requires: ['factor<2'] });

// The worker's index and its conda-forge have nothing.
const nothing = await startPackageIndex();
const offline = { PIP_INDEX_URL: nothing.url, CONDA_CHANNEL_ALIAS: nothing.origin };
const worker = { ...laptop, ...offline, TENSORLANE_CACHE_DIR: scratchFolder() };
const dev = await startDev([], { env: worker });

const CODE = `import factor
def predict(instances):
    return [x * float(factor.VERSION) for x in instances]
`;

function modelWith(requirements) {
  const folder = join(scratchFolder(), 'triple');
  mkdirSync(folder);
  writeFileSync(join(folder, 'model.py'), CODE);
  writeFileSync(join(folder, 'requirements.txt'), `--extra-index-url ${index.url}\n${requirements}\n`);
  return folder;
}

const push = (...args) => tensorlane(['push', ...args], { env: { ...dev.env, ...laptop } });
const keysUnder = async (prefix) => (await dev.bucket.list(prefix)).map(({ key }) => key);
const triple = async (server) => (await server.call('/v1/models/triple:predict', { instances: [2, 5] })).json;

test('an exported PyTorch model answers from an empty cache, with no requirements.txt', async () => {
  const folder = scratchFolder();
  const save = `import torch
layer = torch.nn.Linear(2, 1)
layer.load_state_dict({"weight": torch.tensor([[2.0, 3.0]]), "bias": torch.tensor([0.5])})
torch.export.save(torch.export.export(layer, (torch.ones(1, 2),)), "model.pt2")`;
  execFileSync(python, ['-B', '-c', save], { cwd: folder, stdio: 'pipe' });
  const rows = join(scratchFolder(), 'rows.jsonl');
  writeFileSync(rows, '[1, 10]\n');
  expect(readdirSync(laptop.TENSORLANE_CACHE_DIR)).toEqual([]);

  const { code, stdout, stderr } = await tensorlane(['predict', folder, rows], { env: laptop });
  expect(stderr).toMatch(/^Installing Python 3\.\d+ and PyTorch 2\.13\.\d+ for a CPU$/m);
  expect([code, JSON.parse(stdout).prediction]).toEqual([0, [32.5]]);
}, 600_000);

test('a conflict stops the push before anything is uploaded', async () => {
  const { code, stderr } = await push(modelWith('needy\nfactor==3.0'));
  expect([code, stderr]).toEqual([1, expect.stringMatching(/Nothing was uploaded.*needy.* on factor<2/)]);
  expect([...(await keysUnder('models/')), ...(await keysUnder('environments/'))]).toEqual([]);
});

test('a package that has no wheel for the workers stops the push', async () => {
  const folder = modelWith('--find-links .\nfactor\nnative; sys_platform == "linux"');
  makeWheel('native', '1.0', { tag: 'py3-none-macosx_11_0_arm64', into: folder });
  const { code, stderr } = await push(folder, '--no-check');
  expect([code, stderr]).toEqual([1, expect.stringMatching(/cannot be met on linux-x64-cpu.*native/)]);
});

test('code beside the version folders, where it would not be run, stops the push', async () => {
  const folder = scratchFolder();
  cpSync(packagePath('scripts/smoke/model'), join(folder, '1'), { recursive: true });
  mkdirSync(join(folder, 'code'));
  writeFileSync(join(folder, 'code/inference.py'), '');
  expect(await push(folder, '--name', 'unpacked')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Move code/'),
  });
});

test('a worker with an empty cache and no index serves a pushed model, with the environment from the bucket', async () => {
  const model = modelWith('factor');
  const { code, stderr } = await push(model);
  expect([code, stderr]).toEqual([0, expect.stringContaining('Published its environment')]);
  expect(await triple(dev)).toEqual({ predictions: [6, 15] });
  expect(dev.log()).toContain('Unpacking a Python environment from the bucket');
  expect(dev.log()).not.toMatch(/Resolving|Installing/);
  expect(nothing.requests).toEqual([]);

  const { locks } = await dev.bucket.getJson('models/triple/1/python.lock');
  expect(Object.keys(locks)).toEqual(expect.arrayContaining(['linux-x64-cpu', 'linux-x64-gpu']));
  expect(readdirSync(model).sort()).toEqual(['model.py', 'requirements.txt']);
}, 300_000);

test('a second model with the same lock uploads no environment', async () => {
  const before = await dev.bucket.list('environments/');
  const { code, stderr } = await push(modelWith('factor==3.0'), '--name', 'again', '--no-check');
  expect([code, stderr]).toEqual([0, expect.stringContaining('in the bucket already')]);
  expect(await dev.bucket.list('environments/')).toEqual(before);
});

test('an archive that was tampered with is not used, and the worker builds from the lock', async () => {
  const key = (await keysUnder('environments/')).find((each) => each.endsWith('.tar.gz'));
  const bytes = await (await dev.bucket.get(key)).Body.transformToByteArray();
  // The time in gzip's header, which nothing but a hash protects.
  bytes[4] ^= 1;
  await dev.bucket.put(key, bytes);
  await dev.stop();

  // This cache has the tools already.
  rmSync(join(laptop.TENSORLANE_CACHE_DIR, 'environments', key.split('/')[1]), { recursive: true });
  const woken = await startDev([], { env: laptop, dataDir: dev.dataDir });
  expect(await eventually(async () => (await triple(woken)).predictions)).toEqual([6, 15]);
  expect(woken.log()).toMatch(/is not used: \w+\.tar\.gz does not have the hash/);
  expect(woken.log()).not.toContain('Resolving');
}, 300_000);

test('an environment is left to the workers when it is for a GPU, or this machine is a Mac', () => {
  const small = { platform: 'linux-x64', wheels: [{ name: 'numpy' }] };
  const large = { ...small, wheels: [{ name: 'nvidia-cudnn-cu13' }] };
  expect(whyNotPublished(small, 'linux-x64', 'auto')).toBeUndefined();
  expect(whyNotPublished(large, 'linux-x64', 'auto')).toContain('gigabytes');
  expect(whyNotPublished(large, 'linux-x64', 'always')).toBeUndefined();
  expect(whyNotPublished(small, 'darwin-arm64', 'always')).toContain('must be built on linux-x64');
});

test("code beside a model runs if the model is new, and needs the user's word if it is not", async () => {
  const own = { TENSORLANE_PYTHON: python };
  const server = await startDev([], { env: own });
  const folder = scratchFolder();
  const pushAs = (name) => tensorlane(['push', folder, '--name', name], { env: { ...server.env, ...own } });
  const answerOf = async (name) =>
    (await server.call(`/v1/models/${name}:predict`, { instances: [{ x: [2], repeats: 1 }] })).json
      .predictions;
  cpSync(packagePath('scripts/smoke/model'), folder, { recursive: true });
  expect((await pushAs('old')).code).toBe(0);

  writeFileSync(join(folder, 'model.py'), 'def postprocess(outputs):\n    return "mine"\n');
  expect(await pushAs('old')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"model.py" would not be run'),
  });
  expect(await pushAs('new')).toMatchObject({ code: 0, stderr: expect.stringContaining('run_code: true') });
  writeFileSync(join(folder, 'model.yaml'), 'load: {run_code: false}');
  expect((await pushAs('old')).code).toBe(0);
  expect([await answerOf('old'), await answerOf('new')]).toEqual([[[3]], ['mine']]);
});
