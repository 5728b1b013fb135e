import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, test } from '@jest/globals';
import { reportOf } from '../../cli/inspect/report.ts';
import { typesOf } from '../../cli/inspect/types.ts';
import { packagePath } from '../../contracts/installation.ts';
import { configuredModels } from '../support/configured-models.ts';
import { fixtures } from '../support/python.ts';
import { scratchFolder, serve, tensorlane } from '../support/tensorlane.ts';

const run = promisify(execFile);
const repository = configuredModels({
  "it's $HOME": [join(fixtures('small-models'), 'scale')],
  segment: [join(fixtures('processing'), 'models/segment'), 'image:\nmask:'],
});
let server;
beforeAll(async () => {
  server = await serve([repository]);
});

/** Pastes one of the commands that a report shows into a shell. */
async function paste(command) {
  const tool = `tensorlane() { "${process.execPath}" "${packagePath('dist/tensorlane.js')}" "$@"; }`;
  const { stdout } = await run('bash', [
    '-c',
    `${tool}\n${command.replace('http://localhost:8501', server.url)}`,
  ]);
  return JSON.parse(stdout);
}

test('shows the format, tags, types and shapes, and a command that gets the answer it shows', async () => {
  const { stdout } = await tensorlane(['inspect', join(repository, "it's $HOME")]);
  expect(stdout).toMatch(/version 1 \(savedmodel, tags serve\)\n\nSignature serving_default \(default\)/);
  expect(stdout).toMatch(/input +x +float32 +\[-1\]\n/);
  expect(stdout).toMatch(/input +k +float32 +\[\] +one value for all instances\n/);
  const [, command, body, reply] = /(curl .*\n +-d '(.*)')\n +# (.*)/.exec(stdout);
  const [{ x, k }] = JSON.parse(body).instances;
  expect(await paste(command)).toEqual({ predictions: [expect.closeTo(x * k, 6)] });
  expect(JSON.parse(reply)).toEqual({ predictions: [expect.closeTo(x * k, 6)] });
});

test('pipes a request that is too long to show', async () => {
  const { stdout } = await tensorlane(['inspect', join(repository, 'segment'), '--signature', 'raw']);
  const { predictions } = await paste(/tensorlane inspect .*\n.*curl.*/.exec(stdout)[0]);
  expect(predictions[0][63][63]).toEqual([40, 0, 0, 0]);
});

test('asks the server about a name that is no path', async () => {
  const env = { TENSORLANE_URL: server.url };
  const { stdout } = await tensorlane(['inspect', 'segment'], { env });
  const [command] = /curl .*\n +-d .*/.exec(stdout);
  expect(command).toContain(server.url);
  expect((await paste(command)).predictions).toEqual([{ b64: expect.stringMatching(/^iVBOR/) }]);

  const { code, stderr } = await tensorlane(['inspect', 'segmnet'], { env });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/"segmnet" is no file or folder.*"segment"/)]);
});

test('lists the signatures when the one asked for is not there', async () => {
  const { code, stderr } = await tensorlane([
    'inspect',
    join(repository, 'segment'),
    '--json',
    '--signature',
    'x',
  ]);
  expect([code, stderr]).toEqual([1, expect.stringContaining('"serving_default", "raw"')]);
});

const hostile = '*/ oops(); /*\n\u2028\u001b[2J"';
const hostileModel = {
  name: `3 ${hostile}`,
  version: 1,
  format: 'onnx',
  tags: [hostile],
  signatures: [hostile, `${hostile}!`].map((name) => ({
    name,
    inputs: [
      { name: hostile, dtype: 'int64', shape: [-1, 2, 2] },
      { name: 'flag', dtype: 'bool', optional: true },
    ],
    outputs: [{ name: 'y', dtype: 'string', shape: [-1, 3] }],
    problem: hostile,
  })),
};

test("a model's names cannot steer the terminal", () => {
  expect(reportOf(hostileModel, { words: 'm', baseUrl: 'u', note: '' }).replaceAll('\n', '')).not.toMatch(
    /\p{Cc}/u,
  );
});

test('--types compiles, whatever the names, and refuses what the model would', async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'hostile.ts'), typesOf(hostileModel));
  writeFileSync(
    join(folder, 'segment.ts'),
    (await tensorlane(['inspect', join(repository, 'segment'), '--types'])).stdout,
  );
  writeFileSync(
    join(folder, 'use.ts'),
    `import type { Model3Oops2JOops2J2Instance as Odd } from './hostile';
    import type { SegmentInstance, SegmentModel, SegmentRawInstance } from './segment';
    const pictures: SegmentInstance[] = [{ b64: '' }, new Uint8Array()];
    const mask = (prediction: SegmentModel['segment']['prediction']): string => prediction.b64;
    const pixels: SegmentRawInstance = [[[0, 0, 0]]];
    // @ts-expect-error: one dimension short
    const flat: SegmentRawInstance = [[0, 0, 0]];
    const odd: Odd = { ${JSON.stringify(hostile)}: [[1, 2n]] };`,
  );
  const flags = [
    '--noEmit',
    '--strict',
    '--target',
    'es2022',
    '--module',
    'preserve',
    '--lib',
    'es2022',
    'use.ts',
  ];
  const { stdout } = await run(packagePath('node_modules/.bin/tsc'), flags, { cwd: folder }).catch(
    (error) => error,
  );
  expect(stdout).toBe('');
});
