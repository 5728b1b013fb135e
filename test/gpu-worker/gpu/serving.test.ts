/** The pinned CUDA builds, on a stand-in GPU that is sound. */
import { beforeAll, describe, expect, test } from '@jest/globals';
import { serveOnGpu } from '../../support/gpu-models.ts';
import { standInGpu } from '../../support/stand-in-gpu.ts';

const UP_TO_32 = 'batching: {max_batch_size: 32}';

describe('a worker with a model in each runtime', () => {
  const gpu = standInGpu();
  let server;
  beforeAll(async () => {
    server = await serveOnGpu(gpu, {
      onnx: UP_TO_32,
      tensorflow: UP_TO_32,
      keras: UP_TO_32,
      lookup: 'batching: {enabled: false}',
      scaler: '',
      mixed: UP_TO_32,
      pinned: UP_TO_32,
      'onnx-cpu': ['onnx', 'device: cpu'],
      'tensorflow-cpu': ['tensorflow', 'device: cpu'],
      'keras-cpu': ['keras', 'device: cpu'],
    });
  });

  test.each(['onnx', 'tensorflow', 'keras'])(
    "%s computes on the GPU, and gives Python's answers",
    async (name) => {
      const before = gpu.counts();
      expect((await server.predict(name)).error).toBeLessThan(1e-5);
      expect(gpu.counts().convolutionRuns).toBe(before.convolutionRuns + 1);
      expect(server.log()).toMatch(new RegExp(`Loaded ${name} version 1 \\(\\w+\\) on GPU.* takes \\d+ MiB`));
      expect(await server.readiness()).toBe(200);
    },
  );

  test.each(['onnx-cpu', 'tensorflow-cpu', 'keras-cpu'])(
    '%s keeps off the GPU, as its settings ask',
    async (name) => {
      const before = gpu.counts();
      expect((await server.predict(name)).error).toBeLessThan(1e-5);
      expect(gpu.counts()).toEqual(before);
    },
  );

  test.each([
    ['onnx', 1000, '1, 4, 16, 32'],
    ['tensorflow', 200, '1, 2, 4, 8, 16, 32'],
    ['keras', 200, '1, 2, 4, 8, 16, 32'],
  ])(
    '%s answers %i requests of mixed sizes with no new plan, stream or handle',
    async (name, count, buckets) => {
      expect(server.log()).toContain(
        `${name} version 1: signature "serving_default" is warmed up for batches of ${buckets}\n`,
      );
      const { convolutionRuns, matrixProducts, ...made } = gpu.counts();
      let sent = 0;
      const caller = async () => {
        while (sent < count) {
          const at = sent++;
          expect((await server.predict(name, 1 + ((at * at + at) % 41), at)).error).toBeLessThan(1e-5);
        }
      };
      await Promise.all(Array.from({ length: 6 }, caller));
      expect(gpu.counts()).toMatchObject(made);
      expect(gpu.counts().convolutionRuns).toBeGreaterThan(convolutionRuns + count / 4);
    },
  );

  test('ops that run on the CPU are named', async () => {
    expect(server.log()).toMatch(/warn: These ops have no CUDA kernel.*"Scaler"/);
    expect(server.log()).toContain('Loaded mixed version 1 (onnx) on GPU (CUDA, 1 of 2 nodes)');
    expect(server.log()).toContain('Loaded scaler version 1 (onnx) on CPU');
    expect(server.log()).toMatch(/warn: .*nodes run on the CPU.*"Conv2D"/);
    for (const name of ['scaler', 'mixed', 'pinned'])
      expect((await server.predict(name)).error).toBeLessThan(1e-5);
  });

  test.each([5, -6, 2 ** 31 - 1])(
    'the index %i into a table of 5 rows is refused, as a CPU refuses it',
    async (index) => {
      expect(await server.call('/v1/models/lookup:predict', { instances: [[0, index]] })).toEqual({
        status: 400,
        json: { error: `input "x" holds ${index} at element 1, but the model takes -5 to 4 there.` },
      });
      expect((await server.call('/v1/models/lookup:predict', { instances: [[4, -5]] })).status).toBe(200);
    },
  );

  test("an input that the graph refuses is the caller's fault, and costs no process", async () => {
    const { contexts } = gpu.counts();
    for (const name of ['onnx', 'tensorflow', 'keras']) {
      expect((await server.call(`/v1/models/${name}:predict`, { instances: [[[[1, 2]]]] })).status).toBe(400);
      expect((await server.predict(name)).status).toBe(200);
    }
    expect(gpu.counts().contexts).toBe(contexts);
  });
});

test('with no buckets, each change of size makes ONNX Runtime plan again', async () => {
  const gpu = standInGpu();
  const server = await serveOnGpu(gpu, { onnx: 'batching: {buckets: false}' });
  const before = gpu.counts().convolutionPlans;
  for (const rows of [7, 8, 7, 8]) await server.predict('onnx', rows);
  expect(gpu.counts().convolutionPlans).toBeGreaterThanOrEqual(before + 4);
});

describe('precision', () => {
  const FP16 = 'precision: fp16\nbatching: {max_batch_size: 4}';
  let server;
  beforeAll(async () => {
    server = await serveOnGpu(standInGpu(), {
      onnx: FP16,
      external: FP16,
      tensorflow: FP16,
      overflowing: FP16,
      exact: ['onnx', 'precision: fp32'],
    });
  });

  test.each(['onnx', 'external', 'tensorflow'])(
    '%s computes in fp16, after a comparison with float32',
    async (name) => {
      const { error } = await server.predict(name);
      expect(error).toBeGreaterThan(1e-5);
      expect(error).toBeLessThan(5e-3);
      expect(server.log()).toMatch(
        new RegExp(`${name} version 1: at fp16, 16 trial answers are within 0\\.\\d+% of`),
      );
    },
  );

  test('a model that overflows at fp16 is refused', async () => {
    expect(await server.predict('overflowing')).toMatchObject({
      status: 503,
      message: expect.stringContaining(
        'precision is fp16, but output "y" of signature "serving_default" overflows',
      ),
    });
  });

  test('fp32 is taken by the runtime', async () => {
    expect((await server.predict('exact')).error).toBeLessThan(1e-5);
  });
});
