/** The GPU image's steps, on links to the real CUDA runtimes in place of a download. */
import { lstatSync, mkdirSync, readdirSync, renameSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { CUDA_CACHE, installCudaRuntimes } from '../../support/cuda/build.ts';
import { buildImage, run, runStep, STAGES, stagedContexts } from './dockerfile.ts';

installCudaRuntimes();

const RUNTIMES = 'opt/tensorlane/cache/runtimes';
const { instructions } = STAGES.get('image');
const check = instructions.findLast(([kind]) => kind === 'RUN');
let staged;
let built;

async function linkRuntimes(stage, root) {
  const wanted = { tensorflow: /^(tensorflow|tfjs)-/, onnx: /^onnx/ }[stage];
  if (wanted === undefined) return;
  const folder = join(root, 'layers', stage, RUNTIMES);
  mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(join(CUDA_CACHE, 'runtimes')).filter((each) => wanted.test(each))) {
    await run('cp', ['--recursive', '--symbolic-link', join(CUDA_CACHE, 'runtimes', name), folder]);
  }
}

const pathsUnder = (folder) => readdirSync(folder, { recursive: true }).map((path) => join(folder, path));

/** Runs the check while the image lacks a file or a folder. */
async function checkWithout(pattern, args = {}) {
  const path = pathsUnder(join(built.image.root, RUNTIMES)).find((each) => pattern.test(each));
  const aside = join(built.image.root, 'aside');
  renameSync(path, aside);
  return runStep(check, built.image.root, { ...staged.args, ...args }).finally(() => renameSync(aside, path));
}

beforeAll(async () => {
  staged = { ...(await stagedContexts()).slim, args: { VARIANT: 'gpu', EXTRA_RUNTIMES: 'onnx tfjs' } };
  built = await buildImage(staged, linkRuntimes);
}, 600_000);

test("its last step shows, as the worker's user, that each runtime finds its libraries", () => {
  const found = [...built.image.output.matchAll(/^ok +(\w+) +The CUDA build, .* found its 7 libraries/gm)];
  expect(found.map(([, runtime]) => runtime)).toEqual(['tensorflow', 'onnx', 'tfjs']);
  expect(instructions.slice(0, instructions.indexOf(check))).toContainEqual(['USER', '10001']);
});

test.each([
  [
    'TensorFlow',
    'libcusolver.so.11',
    'tfjs',
    /problem +tensorflow .*libcusolver[\s\S]*problem +tfjs .*libcusolver/,
  ],
  ['ONNX Runtime', 'libcufft.so.12', 'onnx', /problem +onnx .*cannot find libcufft/],
])('the build fails if %s lacks %s', async (_, library, extra, complaint) => {
  await expect(checkWithout(new RegExp(`/${library}$`), { EXTRA_RUNTIMES: extra })).rejects.toMatchObject({
    code: 1,
    stdout: expect.stringMatching(complaint),
  });
});

test('a runtime that was left out of the image is not checked', async () => {
  const { stdout } = await checkWithout(/onnxruntime-cuda[^/]*$/, { EXTRA_RUNTIMES: 'tensorflow-text' });
  expect(stdout.match(/^\w+ +\w+/gm)).toEqual([expect.stringMatching(/^ok +tensorflow/)]);
});

test('TensorFlow is in three layers of 1 to 2 GB, which together hold all of it', () => {
  const bytesUnder = (folder) =>
    pathsUnder(folder).reduce((sum, path) => sum + (statSync(path).isFile() ? statSync(path).size : 0), 0);
  const layers = join(built.tensorflow.root, 'layers');
  const sizes = readdirSync(layers).map((name) => bytesUnder(join(layers, name)));
  expect(sizes.map((bytes) => Math.floor(bytes / 1e9))).toEqual([1, 1, 1]);
  const name = readdirSync(join(CUDA_CACHE, 'runtimes')).find((each) => each.startsWith('tensorflow-cuda'));
  expect(bytesUnder(join(built.image.root, RUNTIMES, name))).toBe(
    bytesUnder(join(CUDA_CACHE, 'runtimes', name)),
  );
});

test('no layer of runtimes records when it was built', () => {
  const paths = ['tensorflow', 'onnx'].flatMap((stage) => pathsUnder(join(built[stage].root, 'layers')));
  expect(new Set(paths.map((path) => lstatSync(path).mtimeMs))).toEqual(new Set([1000]));
});
