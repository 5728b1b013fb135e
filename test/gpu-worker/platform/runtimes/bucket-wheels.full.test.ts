/** The real wheels of a GPU fleet's ONNX Runtime, from PyPI through a bucket to a worker's disk. */
import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { ONNX_GPU_WHEEL, ONNX_NVIDIA_WHEELS, wheelKey } from '../../../../contracts/runtime-wheels.ts';
import { copyMissingWheels, PYPI } from '../../../../functions/runtime-copier/copy-wheels.ts';
import { startAws } from '../../../support/aws.ts';
import { CUDA_CACHE, installCudaRuntimes } from '../../../support/cuda/build.ts';
import { scratchFolder, tensorlane } from '../../../support/tensorlane.ts';

installCudaRuntimes();

test("a worker gets the files that pip would, asks for each wheel once, and finds NVIDIA's libraries", async () => {
  const aws = await startAws();
  const wheels = [ONNX_GPU_WHEEL, ...ONNX_NVIDIA_WHEELS];
  await copyMissingWheels(wheels, PYPI, aws.bucket);
  aws.calls.length = 0;

  const cache = scratchFolder();
  const env = {
    ...aws.env,
    TENSORLANE_RUNTIME_BUCKET: aws.bucket.name,
    TENSORLANE_CACHE_DIR: cache,
    TENSORLANE_CUDA: '1',
  };
  const { code, stdout } = await tensorlane(['doctor', '--libraries', 'onnx'], { env });
  expect([code, stdout]).toEqual([0, expect.stringContaining('found its 7 libraries')]);
  expect(aws.calls.map(({ key }) => key).sort()).toEqual(wheels.map(wheelKey).sort());

  const [name, ...others] = readdirSync(join(cache, 'runtimes'));
  expect(others).toEqual([]);
  for (const part of ['nvidia', 'node_modules']) {
    const copies = [cache, CUDA_CACHE].map((root) => join(root, 'runtimes', name, part));
    await promisify(execFile)('diff', ['--recursive', '--brief', ...copies]);
  }
}, 900_000);
