/** The slower cases of the GPU path, on the stand-in. TensorFlow waits 10 s before each failure for want of memory. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { startDev } from '../../support/dev.ts';
import { errorOf, GPU_MODELS, gpuRepository, serveOnGpu } from '../../support/gpu-models.ts';
import { recorded } from '../../support/loaded-models.ts';
import { standInGpu } from '../../support/stand-in-gpu.ts';
import { scratchFolder, tensorlane } from '../../support/tensorlane.ts';

const CONTEXT_MIB = 102;

test.each(['wide-tensorflow', 'wide-keras'])(
  '%s is held to the budget, and runs the batches that fit',
  async (name) => {
    const gpu = standInGpu();
    const server = await serveOnGpu(
      gpu,
      { [name]: 'batching: {max_batch_size: 256}' },
      { TENSORLANE_GPU_MEMORY_MB: '200' },
    );
    expect(server.log()).toMatch(/smaller batches than it might. A run of \d+ rows failed/);
    expect((await server.predict(name, 300)).error).toBeLessThan(1e-3);
    expect(gpu.usedMiB()).toBeLessThanOrEqual(200 + CONTEXT_MIB + 10);
  },
);

test('a model is pushed to a deployment on a GPU, and answers through the gateway and in a job', async () => {
  const gpu = standInGpu();
  const dev = await startDev([], { env: { ...gpu.env, TENSORLANE_REQUIRE_GPU: '1' } });
  const folder = join(gpuRepository({ onnx: 'precision: fp16' }), 'onnx');
  expect(await tensorlane(['push', folder], { env: dev.env })).toMatchObject({ code: 0 });
  expect(dev.log()).toContain('on GPU (CUDA, fp16)');

  const { x, y } = recorded(GPU_MODELS, 'onnx');
  const { convolutionRuns, matrixProducts, ...made } = gpu.counts();
  expect(
    errorOf((await dev.call('/v1/models/onnx:predict', { instances: x })).json.predictions, y),
  ).toBeLessThan(5e-3);

  const cwd = scratchFolder();
  const rows = Array.from({ length: 999 }, (_, row) => row % x.length);
  writeFileSync(join(cwd, 'rows.jsonl'), rows.map((row) => `${JSON.stringify(x[row])}\n`).join(''));
  const job = ['batch', '--model-name', 'onnx', '--data', 'rows.jsonl', '--wait', '-o', 'scores.jsonl'];
  expect(await tensorlane(job, { env: dev.env, cwd })).toMatchObject({ code: 0 });
  const scores = readFileSync(join(cwd, 'scores.jsonl'), 'utf8')
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line).prediction);
  expect(
    errorOf(
      scores,
      rows.map((row) => y[row]),
    ),
  ).toBeLessThan(5e-3);
  expect(gpu.counts()).toMatchObject(made);
  expect(gpu.counts().convolutionRuns).toBeGreaterThan(convolutionRuns);
});

test('predict uses a GPU that has room, and says so when it has none', async () => {
  const gpu = standInGpu();
  const { x, y } = recorded(GPU_MODELS, 'tensorflow');
  const file = join(scratchFolder(), 'rows.jsonl');
  writeFileSync(file, x.map((row) => `${JSON.stringify(row)}\n`).join(''));
  async function predict() {
    const before = gpu.counts().convolutionRuns;
    const { stdout, stderr } = await tensorlane(['predict', join(GPU_MODELS, 'tensorflow'), file], {
      env: gpu.env,
    });
    const scores = stdout
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line).prediction);
    expect(errorOf(scores, y)).toBeLessThan(1e-5);
    return {
      onGpu: gpu.counts().convolutionRuns > before,
      warned: /runs on the CPU.*out of memory/.test(stderr),
    };
  }
  expect(await predict()).toEqual({ onGpu: true, warned: false });
  gpu.hold(15258);
  expect(await predict()).toEqual({ onGpu: false, warned: true });
});
