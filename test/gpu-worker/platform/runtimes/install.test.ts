import { existsSync, mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { usesCuda } from '../../../../gpu-worker/platform/runtimes/cuda.ts';
import { installOnce, runtimeFolder } from '../../../../gpu-worker/platform/runtimes/install.ts';
import { libtensorflowPath } from '../../../../gpu-worker/platform/runtimes/libtensorflow.ts';
import { fromNpm } from '../../../../gpu-worker/platform/runtimes/packages.ts';
import { failure } from '../../../support/loaded-models.ts';
import { scratchFolder, tensorlane } from '../../../support/tensorlane.ts';

const { env } = process;
let runtimes = '';
beforeEach(() => {
  process.env = {
    ...env,
    TENSORLANE_CACHE_DIR: scratchFolder(),
    TENSORLANE_CUDA: '',
    TENSORLANE_LIBTENSORFLOW: '',
  };
  runtimes = join(process.env.TENSORLANE_CACHE_DIR, 'runtimes');
  jest.spyOn(process.stderr, 'write').mockReturnValue(true);
});
afterEach(() => {
  process.env = env;
  jest.restoreAllMocks();
});

const fill = async (folder) => writeFileSync(join(folder, 'library'), 'whole');

test('a runtime is fetched once, however many ask for it', async () => {
  const counted = jest.fn(fill);
  const folders = await Promise.all([installOnce('r', counted), installOnce('r', counted)]);
  expect([...folders, await installOnce('r', counted)]).toEqual(Array(3).fill(runtimeFolder('r')));
  expect(counted).toHaveBeenCalledTimes(1);
});

test('a fetch that fails leaves nothing behind, and the next one starts afresh', async () => {
  const halfway = (folder) => fill(folder).then(() => Promise.reject(new Error('connection lost')));
  await expect(installOnce('r', halfway)).rejects.toMatchObject(
    failure('unavailable', 'Could not install r: connection lost'),
  );
  expect(readdirSync(runtimes)).toEqual([]);
  expect(readdirSync(await installOnce('r', fill))).toEqual(['library']);
});

test('where another process finishes first, its copy is used', async () => {
  const folder = await installOnce('r', async (draft) => {
    await fill(draft);
    mkdirSync(runtimeFolder('r'));
    writeFileSync(join(runtimeFolder('r'), 'library'), 'theirs');
  });
  expect(readFileSync(join(folder, 'library'), 'utf8')).toBe('theirs');
  expect(readdirSync(runtimes)).toEqual([basename(folder)]);
});

test('what a killed fetch left is removed, and a fetch under way is not', async () => {
  const [old, recent] = ['.draft-old', '.draft-recent'].map((name) => join(runtimes, name));
  for (const draft of [old, recent]) mkdirSync(draft, { recursive: true });
  utimesSync(old, 0, 0);
  await installOnce('r', fill);
  expect([existsSync(old), existsSync(recent)]).toEqual([false, true]);
});

test('a package that does not have its pinned hash is not unpacked', async () => {
  const altered = fromNpm([{ name: 'node-api-headers', version: '1.9.0', sha512: 'AAAA', wanted: /./ }]);
  await expect(installOnce('r', altered)).rejects.toMatchObject(failure('unavailable', 'pinned SHA-512'));
  expect(readdirSync(runtimes)).toEqual([]);
});

test('without pip, the command fails and says what to install', async () => {
  const { code, stderr } = await tensorlane(['runtimes', 'tensorflow'], { env: { PATH: scratchFolder() } });
  expect([code, stderr]).toEqual([1, expect.stringContaining('apt install python3-pip')]);
});

test('TENSORLANE_LIBTENSORFLOW names a library or its prefix, and nothing is fetched', async () => {
  const prefix = scratchFolder();
  const library = join(prefix, 'lib/libtensorflow.so.2');
  process.env.TENSORLANE_LIBTENSORFLOW = prefix;
  await expect(libtensorflowPath()).rejects.toMatchObject(failure('precondition', 'Unset it'));
  mkdirSync(join(prefix, 'lib'));
  writeFileSync(library, '');
  expect(await libtensorflowPath()).toBe(library);
  process.env.TENSORLANE_LIBTENSORFLOW = library;
  expect(await libtensorflowPath()).toBe(library);
  expect(existsSync(runtimes)).toBe(false);
});

test('a CUDA build that is there is used, unless TENSORLANE_CUDA says no', async () => {
  await installOnce('r-cuda', fill);
  expect(usesCuda('r-cuda')).toBe(true);
  process.env.TENSORLANE_CUDA = '0';
  expect(usesCuda('r-cuda')).toBe(false);
  process.env.TENSORLANE_CUDA = 'yes';
  expect(() => usesCuda('r-cuda')).toThrow('must be 1, 0 or unset');
});
