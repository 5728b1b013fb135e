import { existsSync, mkdirSync, readdirSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { environmentsPath, hold } from '../../../../gpu-worker/platform/python/cache.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const { env } = process;
const progress = { info() {}, warn: jest.fn() };
beforeEach(() => {
  process.env = { ...env, TENSORLANE_CACHE_DIR: scratchFolder(), TENSORLANE_ENVIRONMENT_CACHE_MB: '2.5' };
  progress.warn.mockClear();
});
afterEach(() => {
  process.env = env;
});

async function oneMegabyte(folder) {
  mkdirSync(join(folder, 'packages'), { recursive: true });
  writeFileSync(join(folder, 'packages/a.py'), Buffer.alloc(2 ** 20));
}

const open = (name, fill = oneMegabyte) => hold(name, fill, { progress, guarded: 'packages' });
const cached = () => readdirSync(environmentsPath()).filter((name) => !name.startsWith('.'));

test('the least recently used entry is evicted', async () => {
  for (const [name, usedAt] of [
    ['a', 2],
    ['b', 1],
  ]) {
    const { folder, release } = await open(name);
    release();
    utimesSync(folder, usedAt, usedAt);
  }
  (await open('c')).release();
  expect(cached()).toEqual(['a', 'c']);
});

test('an entry stays until its last user has released it, even past the limit', async () => {
  process.env.TENSORLANE_ENVIRONMENT_CACHE_MB = '0';
  const [first, second] = [await open('a'), await open('a')];
  first.release();
  first.release();
  (await open('b')).release();
  expect(cached()).toEqual(['a', 'b']);
  second.release();
  (await open('c')).release();
  expect(cached()).toEqual(['c']);
});

test('a failure leaves nothing, and whoever waited tries afresh', async () => {
  let second;
  const failing = open('a', async (folder) => {
    await oneMegabyte(folder);
    writeFileSync(join(folder, 'half'), '');
    second = open('a');
    throw new Error('connection lost');
  });
  await expect(failing).rejects.toThrow('connection lost');
  const { folder, release } = await second;
  release();
  expect(existsSync(join(folder, 'half'))).toBe(false);
  expect(readdirSync(environmentsPath('.drafts'))).toEqual([]);
});

test('files are read-only, and an entry to which a package was added is made again', async () => {
  const { folder, release } = await open('a');
  release();
  expect(statSync(join(folder, 'packages/a.py')).mode & 0o222).toBe(0);
  writeFileSync(join(folder, 'packages/stray.py'), '');
  (await open('a')).release();
  expect(readdirSync(join(folder, 'packages'))).toEqual(['a.py']);
  expect(progress.warn.mock.calls).toEqual([[expect.stringContaining('Something has changed')]]);
});
