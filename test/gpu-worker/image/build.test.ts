/** The image without Docker: the Dockerfile's own steps, on the files that the CDK would send to it. */
import { cpSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../contracts/installation.ts';
import { ONNX_GPU_WHEEL, ONNX_NVIDIA_WHEELS } from '../../../contracts/runtime-wheels.ts';
import { findWheel, PYPI } from '../../../functions/runtime-copier/copy-wheels.ts';
import { startProcess } from '../../support/processes.ts';
import { call, scratchFolder } from '../../support/tensorlane.ts';
import { buildImage, copy, run, stagedContexts } from './dockerfile.ts';

const root = scratchFolder();
const bin = (name) => join(root, 'bin', name);
const env = {
  ...process.env,
  PATH: `${join(root, 'bin')}:${dirname(process.execPath)}:${process.env.PATH}`,
  TENSORLANE_CACHE_DIR: join(root, 'cache'),
};
const LOOPBACK = ['--host', '127.0.0.1', '--port', '0', '--grpc-port', '0'];
const READY = /Ready: REST on (http:\/\/[\d.]+:(\d+))/;

let staged;
let built;
beforeAll(async () => {
  staged = await stagedContexts();
  built = await buildImage(staged.cpu);
  await copy(join(built.image.root, 'opt/tensorlane'), root);
}, 600_000);

test('its worker serves with nothing left to fetch, and passes the health check until it stops', async () => {
  const lines = [];
  const command = [bin('tensorlane-entrypoint'), 'serve', packagePath('scripts/smoke/model'), ...LOOPBACK];
  const { match, stop } = await startProcess(command, env, READY, (line) => lines.push(line));
  const [, url, port] = match;
  const { json } = await call(`${url}/v1/models/model:predict`, {
    instances: [{ x: [1, 2, 5], repeats: 1 }],
  });
  expect(json).toEqual({ predictions: [[2.5, 3, 4.5]] });
  expect(lines.join('\n')).not.toContain('Installing');

  await run(bin('tensorlane-ready'), [port]);
  expect(await stop()).toEqual([0, null]);
  await expect(run(bin('tensorlane-ready'), [port])).rejects.toThrow();
});

test('it holds every runtime, readable by the user that it runs as', async () => {
  const { stdout, stderr } = await run(bin('tensorlane'), ['runtimes'], { env });
  expect([stdout.split('\n').filter((line) => line.includes(root)).length, stderr]).toEqual([5, '']);
  const folders = ['app', 'bin', 'cache/runtimes'].map((name) => join(root, name));
  const closed = ['!', '-perm', '-o+r', '-o', '-type', 'd', '!', '-perm', '-o+x'];
  expect((await run('find', [...folders, ...closed])).stdout).toBe('');
});

test("with flags alone it starts as TensorFlow Serving's image does", async () => {
  const models = scratchFolder();
  cpSync(packagePath('scripts/smoke/model'), join(models, 'half/1'), { recursive: true });
  const command = [bin('tensorlane-entrypoint'), ...LOOPBACK];
  const { match } = await startProcess(
    command,
    { ...env, MODEL_BASE_PATH: models, MODEL_NAME: 'half' },
    READY,
  );
  expect((await call(`${match[1]}/v1/models/half`)).json.model_version_status).toMatchObject([
    { state: 'AVAILABLE' },
  ]);
});

test('a worker that must have a GPU, and has none, exits and says so', async () => {
  const args = ['serve', packagePath('scripts/smoke/model'), ...LOOPBACK];
  await expect(
    run(bin('tensorlane-entrypoint'), args, { env: { ...env, TENSORLANE_REQUIRE_GPU: '1' } }),
  ).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringContaining('shows no GPU'),
  });
});

test('its entry point runs the doctor', async () => {
  const { stdout } = await run(bin('tensorlane-entrypoint'), ['doctor', 'onnx'], { env });
  expect(stdout).toMatch(/^ok +onnx +A convolution and a matrix product gave their known answers/m);
});

describe("a GPU fleet's image", () => {
  const RUNTIMES = 'opt/tensorlane/cache/runtimes';
  /**
   * The runtimes' layers that each wake of release 0.1.0 pulled, by the compressed sizes that the pinned wheels list
   * for the files in them. gzip, which Docker uses, gives the same.
   */
  const RELEASED_RUNTIME_BYTES = 4_288_367_724;
  /** An allowance for node:24-bookworm-slim, which cannot be pulled here. The larger it is, the harder the test. */
  const BASE_IMAGE_BYTES = 100e6;

  let slim;
  beforeAll(async () => {
    // The runtimes that the first build downloaded need not be downloaded again.
    const reuse = (stage, stageRoot) =>
      stage === 'tensorflow' &&
      run('bash', [
        '-c',
        `mkdir -p "$1" && cp --archive --link "$0"/{tensorflow-2,tfjs,tokenizers}* "$1"`,
        join(built.image.root, RUNTIMES),
        join(stageRoot, 'layers/tensorflow', RUNTIMES),
      ]);
    slim = (await buildImage(staged.slim, reuse)).image.root;
  }, 600_000);

  test('holds only the small runtimes', () => {
    const names = readdirSync(join(slim, RUNTIMES)).map((name) => name.replace(/-\d.*/, ''));
    expect(names).toEqual(['tfjs', 'tfjs-binding', 'tokenizers']);
  });

  test("with ONNX Runtime's wheels is at most 40% of what release 0.1.0 pulled", async () => {
    const { stdout } = await run('bash', ['-o', 'pipefail', '-c', 'tar -cz -C "$0" . | wc -c', slim]);
    const imageBytes = BASE_IMAGE_BYTES + Number(stdout);
    let wheelBytes = 0;
    for (const wheel of [ONNX_GPU_WHEEL, ...ONNX_NVIDIA_WHEELS]) {
      const { headers } = await fetch(await findWheel(wheel, PYPI), { method: 'HEAD' });
      wheelBytes += Number(headers.get('content-length'));
    }
    expect(wheelBytes).toBeGreaterThan(1e9);
    expect((imageBytes + wheelBytes) / (imageBytes + RELEASED_RUNTIME_BYTES)).toBeLessThanOrEqual(0.4);
  }, 300_000);
});
