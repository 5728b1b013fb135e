/** The pinned CUDA builds, on a stand-in GPU that breaks down. */
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { GPU_MODELS, serveOnGpu } from '../../support/gpu-models.ts';
import { standInGpu } from '../../support/stand-in-gpu.ts';
import { eventually } from '../../support/tensorlane.ts';

const SMALL = 'batching: {max_batch_size: 4}';
const EVERY_RUNTIME = { onnx: SMALL, tensorflow: SMALL, keras: SMALL };

function brokenGpu(fault) {
  const gpu = standInGpu();
  gpu.breakDown(fault);
  return gpu;
}

describe('a GPU that is broken from the start', () => {
  test.each([
    ['cudnn', /CUDNN_FE failure|No algorithm worked/],
    ['no-cudnn', /CUDNN_STATUS_NOT_INITIALIZED|No DNN/],
    ['wrong-answers', /a convolution with a known answer gave/],
  ])('with the fault %s fails every load, and the worker is never ready', async (fault, reason) => {
    const server = await serveOnGpu(brokenGpu(fault), EVERY_RUNTIME);
    for (const name of Object.keys(EVERY_RUNTIME)) {
      const { status, message } = await server.predict(name);
      expect([status, message]).toEqual([
        503,
        expect.stringMatching(/failed to load: .* cannot use the GPU: /),
      ]);
      expect(message).toMatch(reason);
    }
    expect(await server.readiness()).toBe(503);
    expect(server.log()).not.toContain('Ready:');
    await server.stop();
  });

  test('is passed over with a warning, where no GPU is required', async () => {
    const server = await serveOnGpu(brokenGpu('wrong-answers'), EVERY_RUNTIME, {
      TENSORLANE_REQUIRE_GPU: '0',
    });
    for (const name of Object.keys(EVERY_RUNTIME)) {
      expect((await server.predict(name)).error).toBeLessThan(1e-5);
      expect(server.log()).toMatch(new RegExp(`warn: ${name} version 1 runs on the CPU.*known answer`));
    }
    expect(await server.readiness()).toBe(200);
    await server.stop();
  });

  test("fails only the models of a runtime that its driver is too old for, and the doctor's remedy is logged", async () => {
    const server = await serveOnGpu(standInGpu({ driverVersion: '570.133.20' }), {
      onnx: SMALL,
      tensorflow: SMALL,
    });
    expect(await server.predict('onnx')).toMatchObject({
      status: 503,
      message: expect.stringContaining('device: cpu'),
    });
    expect((await server.predict('tensorflow')).error).toBeLessThan(1e-5);
    expect(await server.readiness()).toBe(200);
    await eventually(() =>
      /error: Doctor, on onnx: .*needs driver 580 or later, and this is 570/.test(server.log()),
    );
  });
});

describe('a GPU that fails while it serves', () => {
  test.each(['onnx', 'keras'])(
    'error 700 is a 500, and replaces the host of %s, warmed up again',
    async (name) => {
      const gpu = standInGpu();
      const server = await serveOnGpu(gpu, { [name]: SMALL });
      const { contexts, convolutionPlans: plansOfOneLoad } = gpu.counts();
      gpu.breakDown('illegal-address');
      expect(await server.predict(name, 1)).toMatchObject({
        status: 500,
        message: expect.stringMatching(/illegal memory/),
      });
      await eventually(async () => (await server.readiness()) === 200);

      const recovered = gpu.counts();
      expect(recovered.contexts).toBe(contexts + 1);
      expect(recovered.convolutionPlans).toBeGreaterThan(plansOfOneLoad);
      for (const rows of [4, 1, 3]) expect((await server.predict(name, rows)).error).toBeLessThan(1e-5);
      expect(gpu.counts().convolutionPlans).toBe(recovered.convolutionPlans);
      await server.stop();
    },
  );

  test('error 700 in TensorFlow is a 500, and replaces the serving process', async () => {
    const gpu = standInGpu();
    const server = await serveOnGpu(gpu, { tensorflow: SMALL });
    gpu.breakDown('illegal-address');
    expect(await server.predict('tensorflow', 1)).toMatchObject({
      status: 500,
      message: expect.stringMatching(/illegal memory/),
    });
    await eventually(() => server.log().match(/Ready:/g).length === 2);
    expect(server.log()).toMatch(/serving process ended .* while running tensorflow\/1/);
    expect((await server.predict('tensorflow')).error).toBeLessThan(1e-5);
    await server.stop();
  });

  test('the worker is not ready, and computes nothing on the CPU, until the GPU works again', async () => {
    const gpu = standInGpu();
    const server = await serveOnGpu(gpu, { onnx: SMALL });
    gpu.breakDown('cudnn');
    gpu.breakDown('illegal-address');
    expect((await server.predict('onnx', 1)).status).toBe(500);
    await eventually(() => server.log().includes('did not load again'));
    expect(await server.call('/v2/health/ready')).toMatchObject({
      status: 503,
      json: { error: expect.stringContaining('GPU') },
    });
    expect((await server.predict('onnx')).status).toBe(503);

    gpu.mend();
    await eventually(async () => (await server.readiness()) === 200);
    expect((await server.predict('onnx')).error).toBeLessThan(1e-5);
    await server.stop();
  });

  test('a card that is lost while idle is noticed with no request', async () => {
    const gpu = standInGpu();
    const server = await serveOnGpu(gpu, { onnx: SMALL });
    gpu.breakDown('lost');
    await eventually(async () => (await server.readiness()) === 503);
    expect(server.log()).toContain('not ready while nvidia-smi shows no GPU');
    await server.stop();
  });

  test('a new version that the GPU cannot plan fails its load, and the old one serves on', async () => {
    const gpu = standInGpu();
    const server = await serveOnGpu(gpu, { onnx: SMALL });
    gpu.breakDown('cudnn');
    cpSync(join(GPU_MODELS, 'onnx/1'), join(server.root, 'onnx/2'), { recursive: true });
    await eventually(() => /onnx version 2 failed to load: .*CUDNN_FE/.test(server.log()));
    expect((await server.predict('onnx')).error).toBeLessThan(1e-5);
  });
});
