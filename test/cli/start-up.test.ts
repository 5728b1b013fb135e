import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { startServer } from '../support/processes.ts';
import { startStandInHub } from '../support/stand-in-hub.ts';
import { eventually, scratchFolder, serve, startTensorlane, tensorlane } from '../support/tensorlane.ts';

const ONNX = packagePath('scripts/smoke/convolutions/onnx');

/** The files under `node_modules/` that the processes of `run` have loaded. V8's coverage lists every script. */
async function libraryFilesOf(run) {
  const folder = scratchFolder();
  await run({ NODE_V8_COVERAGE: folder });
  const urls = readdirSync(folder)
    .flatMap((name) => JSON.parse(readFileSync(join(folder, name), 'utf8')).result)
    .map(({ url }) => url)
    .filter((url) => url.startsWith('file:'));
  // The bundler names each source file in a comment.
  const sources = urls.flatMap(
    (url) => readFileSync(new URL(url), 'utf8').match(/^\/\/ node_modules\/.*/gm) ?? [],
  );
  return [...new Set([...urls, ...sources].flatMap((path) => /.*node_modules\/(.+)/.exec(path)?.[1] ?? []))];
}

/** The ids of a process's descendants that run `dist/NAME.js`. */
function processesOf(pid, name) {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  return children.flatMap((child) => [
    ...(readFileSync(`/proc/${child}/cmdline`, 'utf8').includes(`/${name}.js`) ? [child] : []),
    ...processesOf(child, name),
  ]);
}

test.each([
  ['serve', 'commander', /pino|aws|smithy|sharp|koffi|parquet|proto|wasm|yaml|zod/],
  ['jobs', '@aws-sdk', /sharp|koffi|parquet|proto|wasm/],
  ['models', '@aws-sdk', /sharp|koffi|parquet|wasm/],
])('%s starts without the libraries that it does not use', async (command, used, unused) => {
  const files = await libraryFilesOf((env) => tensorlane([command, '--help'], { env }));
  const packages = files.map((path) => path.split('/')[0]);
  expect(packages).toContain(used);
  expect(packages.filter((name) => unused.test(name))).toEqual([]);
});

test('a worker on its own starts without the libraries that few models need', async () => {
  const files = await libraryFilesOf(async (env) => (await serve([ONNX], { env })).stop());
  expect(files).toContain('prom-client/lib/registry.js');
  const unused = /^(@aws|@smithy|@opentelemetry|tar-stream|yauzl|sharp)|multi-byte|locales\/(?!en)/;
  expect(files.filter((path) => unused.test(path))).toEqual([]);
});

describe('a host that was started ahead of the loads', () => {
  test('is the one that holds the model', async () => {
    const server = await serve([ONNX]);
    expect(processesOf(server.child.pid, 'onnx-host')).toHaveLength(1);
    expect((await server.call('/v2/models/onnx/ready')).status).toBe(200);
    await server.stop();
  });

  test('is stopped if no model has needed it', async () => {
    const repository = scratchFolder();
    cpSync(ONNX, join(repository, 'unasked/1'), { recursive: true });
    const server = await serve([`--model-repository=${repository}`, '--model-control-mode=explicit']);
    await eventually(() => processesOf(server.child.pid, 'onnx-host').length === 0);
    expect((await server.call('/v2/repository/models/unasked/load', {})).status).toBe(200);
    await server.stop();
  });
});

describe('a serving process that was started while the Hub is asked', () => {
  const envFor = (url) => ({ HF_ENDPOINT: url, HF_HUB_CACHE: scratchFolder(), HF_HUB_OFFLINE: '' });

  /** Runs `serve` as far as its question to a Hub, which is answered only when the test does so. */
  async function startAsking() {
    const responses = [];
    const env = envFor(await startServer((_request, response) => responses.push(response)));
    const running = await startTensorlane(['serve', 'hf://acme/slow', '--port=0', '--grpc-port=0'], /^/, {
      env,
    });
    const response = await eventually(() => responses[0]);
    expect(processesOf(running.child.pid, 'serving')).toHaveLength(1);
    return { ...running, response };
  }

  test('serves the model, and is replaced if it crashes', async () => {
    const hub = await startStandInHub();
    hub.commit('acme/small', { 'model.onnx': readFileSync(join(ONNX, 'model.onnx')) });
    const server = await serve(['--model', 'named=hf://acme/small'], { env: envFor(hub.url) });
    process.kill(Number(processesOf(server.child.pid, 'serving')[0]), 'SIGKILL');
    await eventually(() => server.log().match(/Ready:/g).length === 2);
    expect((await server.call('/v2/models/named/ready')).status).toBe(200);
    expect(await server.stop()).toBe(0);
  });

  // Every process shares the command's stderr, so `exited` also waits for any that is left behind.
  test('ends with the command if the Hub refuses', async () => {
    const { response, exited, log } = await startAsking();
    response.writeHead(401).end();
    expect([await exited, log()]).toEqual([
      1,
      expect.stringMatching(/^error: .* has no model "acme\/slow".*\n$/),
    ]);
  });

  test('ends with the command if that is stopped', async () => {
    const { stop, log } = await startAsking();
    await stop();
    expect(log()).toBe('');
  });
});
