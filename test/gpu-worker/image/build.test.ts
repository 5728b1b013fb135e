/** The image without Docker: the Dockerfile's own steps, on the files that the CDK would send to it. */
import { cpSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { packagePath } from '../../../contracts/installation.ts';
import { startProcess } from '../../support/processes.ts';
import { call, scratchFolder } from '../../support/tensorlane.ts';
import { buildImage, copy, run, stagedContext } from './dockerfile.ts';

const root = scratchFolder();
const bin = (name) => join(root, 'bin', name);
const env = {
  ...process.env,
  PATH: `${join(root, 'bin')}:${dirname(process.execPath)}:${process.env.PATH}`,
  TENSORLANE_CACHE_DIR: join(root, 'cache'),
};
const LOOPBACK = ['--host', '127.0.0.1', '--port', '0', '--grpc-port', '0'];
const READY = /Ready: REST on (http:\/\/[\d.]+:(\d+))/;

beforeAll(async () => {
  const { image } = await buildImage(await stagedContext({ cpuOnly: true }));
  await copy(join(image.root, 'opt/tensorlane'), root);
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
