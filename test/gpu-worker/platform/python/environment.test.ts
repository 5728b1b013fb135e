/** Real Pythons, made by the real tools in a cache that starts empty. The packages are tiny ones, from an index of our own. */
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { environmentsPath } from '../../../../gpu-worker/platform/python/cache.ts';
import { openEnvironment } from '../../../../gpu-worker/platform/python/environment.ts';
import { localTarget } from '../../../../gpu-worker/platform/python/lock.ts';
import { lockVersion } from '../../../../gpu-worker/platform/python/publish.ts';
import { makeWheel, startPackageIndex } from '../../../support/package-index.ts';
import { eventually, scratchFolder } from '../../../support/tensorlane.ts';

const { env } = process;
const cache = scratchFolder();
const index = await startPackageIndex();
let said = [];
const log = { info: (line) => said.push(line), warn: (line) => said.push(`warning: ${line}`) };

beforeEach(() => {
  process.env = { ...env, TENSORLANE_CACHE_DIR: cache, TENSORLANE_PYTHON: '' };
  said = [];
  index.intercept();
});
afterEach(() => {
  process.env = env;
});

const fromIndex = (lines) => [`--index-url ${index.url}`, ...lines];
const open = (lines, directory = scratchFolder()) =>
  openEnvironment({ requirements: fromIndex(lines) }, { directory, device: 'cpu', log });
const lock = (lines, directory = scratchFolder(), relock = false) =>
  lockVersion(
    { requirements: fromIndex(lines) },
    { directory, targets: [localTarget('cpu')], relock, progress: log },
  );
const evaluate = ({ python, env = {} }, code) =>
  execFileSync(python, ['-c', code], { env: { ...process.env, ...env }, encoding: 'utf8' }).trim();
const environments = () => readdirSync(environmentsPath()).filter((name) => /^[\da-f]{32}$/.test(name));

function openInAnotherProcess(lines) {
  const script = packagePath('test/gpu-worker/platform/python/open-environment.ts');
  const args = ['--import', 'tsx', script, scratchFolder(), ...fromIndex(lines)];
  const child = spawn(process.execPath, args, { env: process.env, cwd: packagePath(), detached: true });
  const ended = Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  return { child, ended: ended.then(([python, stderr]) => ({ python, stderr })) };
}

index.add('base', '1.0');
index.add('top', '1.0', { requires: ['base<2'] });

test('a machine with no Python gets one, with the packages, their bytecode and nothing else', async () => {
  const tools = scratchFolder();
  execFileSync('ln', ['-s', execFileSync('which', ['tar'], { encoding: 'utf8' }).trim(), tools]);
  process.env.PATH = tools;
  const strays = scratchFolder();
  writeFileSync(join(strays, 'base.py'), 'VERSION = "stray"');
  process.env.PYTHONPATH = strays;

  const environment = await open(['top']);
  const code =
    'import base, os, ssl, zoneinfo; zoneinfo.ZoneInfo("Asia/Tokyo"); print(base.VERSION, os.path.exists(base.__cached__))';
  expect(evaluate(environment, code)).toBe('1.0 True');
  expect(said).toEqual(expect.arrayContaining(['Installing Python 3.12', 'Installing 2 packages']));
}, 300_000);

test('a cached environment opens with no tool run and no index asked, though the model has no lock', async () => {
  index.requests.length = 0;
  await open(['# the same, for another model', 'top']);
  expect([said, index.requests]).toEqual([[], []]);
});

test('requirements that resolve to the same files share an environment', async () => {
  expect((await open(['base==1.0', 'top>=1'])).python).toBe((await open(['top'])).python);
  expect(environments()).toHaveLength(1);
});

test("a model's pip install is refused", async () => {
  const { python } = await open(['top']);
  const pip = spawnSync(python, ['-m', 'pip', 'install', makeWheel('stray', '1.0')], { encoding: 'utf8' });
  expect(pip.stderr).toContain('No module named pip');
  const args = ['-m', 'pip', '--python', python, 'install', '--no-index', makeWheel('stray', '1.0')];
  expect(spawnSync('python3', args, { encoding: 'utf8' }).stderr).toContain("the model's requirements.txt");
});

test("a version's lock holds when the index moves on, and is not used in silence once the requirements change", async () => {
  const directory = scratchFolder();
  const { file } = await lock(['top']);
  writeFileSync(join(directory, file.path), file.text);
  index.add('base', '1.1');
  const pinsOf = ({ locks }) => locks[0].wheels.map(({ text }) => text);
  expect(pinsOf(await lock(['top']))).toEqual(['base==1.0', 'top==1.0']);
  expect(pinsOf(await lock(['top'], scratchFolder(), true))).toEqual(['base==1.1', 'top==1.0']);
  expect(evaluate(await open(['top'], directory), 'import base; print(base.VERSION)')).toBe('1.0');
  expect(said.join()).not.toContain('warning');

  expect(pinsOf(await lock(['top', 'base>1'], directory))).toEqual(['base==1.1', 'top==1.0']);
  expect(said.join()).toMatch(/warning: \S+python.lock was made for other requirements/);
});

test("a lock is not used once the model's file names another version of its library", async () => {
  const directory = scratchFolder();
  const lockWith = (...defaults) =>
    lockVersion(
      { requirements: fromIndex([]), defaults },
      { directory, targets: [localTarget('cpu')], relock: false, progress: log },
    );
  const { file } = await lockWith('top', 'base==1.0');
  writeFileSync(join(directory, file.path), file.text);
  await lockWith('base');
  expect(said.join()).not.toContain('warning');
  expect((await lockWith('top', 'base==1.1')).locks[0].wheels[0].text).toBe('base==1.1');
  expect(said.join()).toContain('made for other requirements');
});

test('a conflict names the packages', async () => {
  index.add('base', '2.0');
  await expect(open(['top', 'base==2.0'])).rejects.toMatchObject({
    kind: 'precondition',
    message: expect.stringMatching(/cannot be met on linux-\w+-cpu .*top.* depends? on base<2.*base==2.0/),
  });
});

test('a package with no wheel is refused, and its build script is not even fetched', async () => {
  index.files.set('source-1.0.tar.gz', Buffer.from('setup.py'));
  await expect(open(['source'])).rejects.toThrow(/no usable wheels.*pip wheel/);
  expect(index.requests.filter((path) => path.endsWith('.tar.gz'))).toEqual([]);
});

test('pins that have wheels only for an older Python get that Python', async () => {
  index.add('old', '1.0', { tag: 'cp310-cp310-manylinux2014_x86_64.manylinux2014_aarch64' });
  expect((await lock(['old==1.0'])).locks[0].python).toBe('3.10');
});

test('a package that was built for NumPy 1, and does not say so, gets NumPy 1', async () => {
  for (const version of ['1.26.4', '2.1.0']) index.add('numpy', version);
  for (const version of ['2.0.3', '2.2.2']) index.add('pandas', version, { requires: ['numpy>=1.20'] });
  const numpyFor = async (pandas) => (await lock([pandas])).locks[0].wheels[0].text;
  expect([await numpyFor('pandas==2.0.3'), await numpyFor('pandas')]).toEqual([
    'numpy==1.26.4',
    'numpy==2.1.0',
  ]);
});

test('a wheel that has changed since it was locked is not installed', async () => {
  index.add('swapped', '1.0');
  await lock(['swapped']);
  index.add('swapped', '1.0', { code: 'OTHER = 1' });
  const before = environments();
  await expect(open(['swapped'])).rejects.toThrow(/Hash mismatch/);
  expect(environments()).toEqual(before);
});

test('a killed build leaves nothing in use, and two at once then build it once', async () => {
  index.add('slow', '1.0');
  await lock(['slow']);
  const before = environments();
  let asked = false;
  index.intercept(() => {
    asked = true;
    return new Promise(() => {});
  });
  const killed = openInAnotherProcess(['slow']);
  // By now Python is in the draft, and the wheel is not.
  await eventually(() => asked);
  process.kill(-killed.child.pid, 'SIGKILL');
  await killed.ended;
  const drafts = () => readdirSync(environmentsPath('.drafts'));
  expect(drafts().some((name) => existsSync(environmentsPath('.drafts', name, 'new/bin/python')))).toBe(true);
  expect(environments()).toEqual(before);

  const pair = [openInAnotherProcess(['slow']), openInAnotherProcess(['slow'])];
  let waiting = false;
  for (const { child } of pair)
    child.stderr.on('data', (line) => (waiting ||= `${line}`.includes('Waiting')));
  index.intercept(() => eventually(() => waiting));
  const [first, second] = await Promise.all(pair.map(({ ended }) => ended));
  expect(second.python).toBe(first.python);
  expect(evaluate(first, 'import slow; print(slow.VERSION)')).toBe('1.0');
  expect((first.stderr + second.stderr).match(/Installing 1 package$/gm)).toHaveLength(1);
  expect(drafts()).toEqual([]);
}, 300_000);

test("a wheel in the model's folder is installed, with what it needs", async () => {
  const directory = scratchFolder();
  makeWheel('ours', '0.3', { requires: ['top'], into: directory });
  const environment = await open(['./ours-0.3-py3-none-any.whl'], directory);
  expect(evaluate(environment, 'import ours, top; print(ours.VERSION)')).toBe('0.3');
});

test('TENSORLANE_PYTHON is used as it is, and nothing is installed', async () => {
  process.env.TENSORLANE_CACHE_DIR = scratchFolder();
  process.env.TENSORLANE_PYTHON = 'python3';
  expect(await open(['no-such-package'])).toMatchObject({ python: 'python3', env: {} });
  expect(readdirSync(dirname(environmentsPath()))).toEqual([]);
  process.env.TENSORLANE_PYTHON = '/no/python';
  await expect(open([])).rejects.toThrow('which does not exist');
});
