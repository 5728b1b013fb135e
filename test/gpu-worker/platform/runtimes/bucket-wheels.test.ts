/** A worker of a fleet, which has no pip and takes its runtimes from the bucket. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { wheelKey } from '../../../../contracts/runtime-wheels.ts';
import { installOnce } from '../../../../gpu-worker/platform/runtimes/install.ts';
import { fromWheels } from '../../../../gpu-worker/platform/runtimes/packages.ts';
import { startAws } from '../../../support/aws.ts';
import { serveOnGpu } from '../../../support/gpu-models.ts';
import { failure } from '../../../support/loaded-models.ts';
import { standInGpu } from '../../../support/stand-in-gpu.ts';
import { eventually, scratchFolder, tensorlane } from '../../../support/tensorlane.ts';

const aws = await startAws();
const inFleet = { ...aws.env, TENSORLANE_RUNTIME_BUCKET: aws.bucket.name };

/** Puts a wheel of `NAME.so` and `NAME.h` in the bucket. */
async function publish(name) {
  const cwd = scratchFolder();
  const files = [`${name}.so`, `${name}.h`];
  for (const file of files) writeFileSync(join(cwd, file), file);
  execFileSync('python3', ['-m', 'zipfile', '--create', 'wheel', ...files], { cwd });
  const bytes = readFileSync(join(cwd, 'wheel'));
  const wheel = { name, version: '1', sha256: createHash('sha256').update(bytes).digest('hex') };
  await aws.bucket.put(wheelKey(wheel), bytes);
  return wheel;
}

const wheels = [await publish('a'), await publish('b'), await publish('c')];
const install = (from) => installOnce('r', fromWheels(from, [/\.so$/]));
const installed = (cache = process.env.TENSORLANE_CACHE_DIR) => readdirSync(join(cache, 'runtimes'));

const { env } = process;
beforeEach(() => {
  process.env = { ...env, ...inFleet, TENSORLANE_CACHE_DIR: scratchFolder() };
  aws.calls.length = 0;
  jest.spyOn(process.stderr, 'write').mockReturnValue(true);
});
afterEach(() => {
  process.env = env;
  aws.intercept();
  jest.restoreAllMocks();
});

test("a runtime's wheels are all asked for before any has come, and only the wanted files are kept", async () => {
  aws.intercept(() => eventually(() => aws.calls.length >= wheels.length));
  const folder = await install(wheels);
  expect(readdirSync(folder).map((file) => readFileSync(join(folder, file), 'utf8'))).toEqual([
    'a.so',
    'b.so',
    'c.so',
  ]);
});

test('a wheel that was replaced in the bucket is refused, and nothing is installed', async () => {
  const replaced = await publish('d');
  await aws.bucket.copy(wheelKey(wheels[0]), wheelKey(replaced));
  await expect(install([...wheels, replaced])).rejects.toMatchObject(
    failure('unavailable', 'pinned SHA-256'),
  );
  expect(installed()).toEqual([]);
});

test.each([
  ['the bucket', '--cuda', /runtimes\/onnxruntime-gpu-.* is missing/],
  ['the image', '--no-cuda', /the workers' image lacks it/],
])('a runtime that was left out of %s is not fetched from elsewhere', async (_, build, fault) => {
  const { code, stderr } = await tensorlane(['runtimes', 'onnx', build], { env: process.env });
  expect([code, stderr]).toEqual([1, expect.stringMatching(fault)]);
  expect(stderr).toContain('If extraRuntimes leaves this runtime out, add it');
});

test('with no TensorFlow on its disk, a worker passes its GPU check, serves ONNX, and asks for nothing more', async () => {
  const gpu = standInGpu();
  const cache = process.env.TENSORLANE_CACHE_DIR;
  const onnx = installed(gpu.env.TENSORLANE_CACHE_DIR).find((name) => name.startsWith('onnxruntime-cuda'));
  mkdirSync(join(cache, 'runtimes'));
  symlinkSync(join(gpu.env.TENSORLANE_CACHE_DIR, 'runtimes', onnx), join(cache, 'runtimes', onnx));

  const server = await serveOnGpu(gpu, { onnx: '' }, { ...inFleet, TENSORLANE_CACHE_DIR: cache });
  expect((await server.predict('onnx')).error).toBeLessThan(1e-5);
  expect(server.log()).toMatch(/Loaded onnx version 1 \(onnx\) on GPU/);
  expect([await server.readiness(), installed(), aws.calls]).toEqual([200, [onnx], []]);
});
