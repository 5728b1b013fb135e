/** One budget of GPU memory for every runtime. A row of the model `wide` takes 1 MiB, and its files take 2. */
import { expect, test } from '@jest/globals';
import { serveOnGpu } from '../../support/gpu-models.ts';
import { standInGpu } from '../../support/stand-in-gpu.ts';
import { eventually } from '../../support/tensorlane.ts';

const upTo = (rows, more = '') => `batching: {max_batch_size: ${rows}}\n${more}`;
const chargeOf = (server, name) =>
  Number(new RegExp(`Loaded ${name} .* takes (\\d+) MiB`).exec(server.log())[1]);

test('each model is charged what the driver shows that it took', async () => {
  const gpu = standInGpu();
  gpu.hold(1000);
  const server = await serveOnGpu(gpu, { wide: upTo(128), tensorflow: upTo(4), keras: upTo(4) });
  const charges = ['wide', 'tensorflow', 'keras'].map((name) => chargeOf(server, name));
  expect(charges[0]).toBeGreaterThan(128);
  expect(charges[0] + charges[1] + charges[2]).toBe(gpu.usedMiB() - 1000);
});

test("a model is evicted for another runtime's, though their files would fit many times", async () => {
  const gpu = standInGpu();
  const lazy = 'preload: false';
  const server = await serveOnGpu(
    gpu,
    { wide: upTo(128, lazy), keras: upTo(4, lazy) },
    { TENSORLANE_GPU_MEMORY_MB: '300' },
  );
  for (const name of ['wide', 'keras', 'wide']) {
    expect((await server.predict(name)).error).toBeLessThan(1e-4);
    expect(gpu.usedMiB()).toBeLessThanOrEqual(300);
  }
  expect(server.log().match(/Evicting \w+/g)).toEqual(['Evicting wide', 'Evicting keras']);
});

test('the largest batch that fits is found at load, and larger calls are split to it', async () => {
  const server = await serveOnGpu(standInGpu(), { wide: upTo(256) }, { TENSORLANE_GPU_MEMORY_MB: '100' });
  expect(server.log()).toContain('warmed up for batches of 1, 2, 4, 8, 16, 32, 64\n');
  expect(server.log()).toMatch(
    /warn: .* smaller batches than it might. A run of 128 rows failed: .*out of memory/,
  );
  expect((await server.predict('wide', 200)).error).toBeLessThan(1e-4);
  const { json } = await server.call('/v2/models/wide/stats');
  expect(json.model_stats[0].batch_stats.map(({ batch_size }) => batch_size).sort()).toEqual([64, 8]);
});

test('a model that needs more than its even share is given more', async () => {
  const others = Object.fromEntries(['a', 'b', 'c'].map((name) => [name, ['wide', 'preload: false']]));
  const server = await serveOnGpu(
    standInGpu(),
    { wide: 'batching: {buckets: [128]}', ...others },
    { TENSORLANE_GPU_MEMORY_MB: '300' },
  );
  expect(server.log()).toContain('warmed up for batches of 128\n');
  expect((await server.predict('wide')).error).toBeLessThan(1e-4);
});

test('on a card that another program has filled, a model fails alone, and the worker stays ready', async () => {
  const gpu = standInGpu();
  const server = await serveOnGpu(gpu, { onnx: upTo(4, 'pinned: true'), tensorflow: 'preload: false' });
  gpu.hold(15360 - gpu.usedMiB() - 110);
  expect(await server.predict('tensorflow')).toMatchObject({
    status: 503,
    message: expect.stringMatching(/does not fit in the GPU's memory.* 15250 of the card's 15360/),
  });
  expect((await server.predict('onnx')).error).toBeLessThan(1e-5);
  await eventually(async () => (await server.readiness()) === 200);
});
