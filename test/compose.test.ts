/** There may be no Docker here, so the file's command runs through the image's own entry point, outside it. */
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, copyFileSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { packagePath } from '../contracts/installation.ts';
import { startAws } from './support/aws.ts';
import { call, eventually, scratchFolder } from './support/tensorlane.ts';

const { services } = parse(readFileSync(packagePath('compose.yaml'), 'utf8'), { merge: true });

function imageCommands() {
  const root = scratchFolder();
  mkdirSync(join(root, 'bin'));
  symlinkSync(packagePath(), join(root, 'app'));
  for (const name of ['tensorlane', 'tensorlane-entrypoint', 'tensorlane-ready']) {
    copyFileSync(packagePath('gpu-worker/image/commands.sh'), join(root, 'bin', name));
    chmodSync(join(root, 'bin', name), 0o755);
  }
  return (name) => join(root, 'bin', name);
}

test('the CPU service serves a repository in S3 with only the variables that it passes on, and reports healthy', async () => {
  const aws = await startAws();
  await aws.upload(packagePath('examples/models'), 'mine');
  aws.calls.length = 0;
  const { command, environment, healthcheck } = services.cpu;
  const passed = Object.entries(aws.env).filter(([name]) => name in environment);
  const machine = Object.entries(process.env).filter(([name]) => !name.startsWith('AWS_'));
  const args = command.map((word) =>
    word.replace(/^\$\{MODEL_REPOSITORY.*/, `s3://${aws.wiring.bucket}/mine`),
  );
  const program = imageCommands();
  const worker = spawn(
    program('tensorlane-entrypoint'),
    [...args, '--host', '127.0.0.1', '--port', '0', '--grpc-port', '0'],
    {
      env: { ...Object.fromEntries([...machine, ...passed]), AWS_EC2_METADATA_DISABLED: 'true' },
    },
  );
  const exited = once(worker, 'close');
  let log = '';
  for (const stream of [worker.stdout, worker.stderr]) {
    stream.on('data', (text) => {
      log += text;
    });
  }
  try {
    const [, url, port] = await eventually(() => /Ready: REST on (http:[\d./]+:(\d+))/.exec(log));
    const sneaker = readFileSync(packagePath('examples/fashion-mnist/images/sneaker.png'));
    const { json } = await call(`${url}/v1/models/fashion-mnist:predict`, sneaker, {
      'content-type': 'image/png',
    });
    expect(json.predictions[0].classes[0]).toBe('sneaker');
    await promisify(execFile)(program(healthcheck.test[1]), [port]);
  } finally {
    worker.kill('SIGTERM');
  }
  expect(await exited).toEqual([0, null]);
  expect(aws.calls.filter(({ action }) => !/^(List|Get|Head)/.test(action))).toEqual([]);
});

test('the GPU service is the same worker, starts only when named, and will not fall back on the CPU', () => {
  const { build, environment, ...same } = services.cpu;
  expect(services.gpu).toMatchObject({
    ...same,
    profiles: ['gpu'],
    build: { ...build, args: { VARIANT: 'gpu' } },
    environment: { ...environment, TENSORLANE_REQUIRE_GPU: '1' },
  });
});
