/** Which changes make Docker fetch the runtimes again. It runs a stage again only when what goes into it differs. */
import { createHash } from 'node:crypto';
import {
  appendFileSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { packagePath } from '../../../contracts/installation.ts';
import { scratchFolder } from '../../support/tensorlane.ts';
import { cloneContext, parseCopy, run, STAGES } from './dockerfile.ts';

/** The hash of each file that is copied into a stage or its parents. `context` has its dist/ by now. */
function inputsOf(name, context) {
  if (!STAGES.has(name)) return [];
  const { parent, instructions } = STAGES.get(name);
  const copies = instructions.filter(([kind]) => kind === 'COPY').map(parseCopy);
  const hashes = copies.map(({ source }) => {
    const bytes = readFileSync(join(context, source.replace(/^\/source\//, '')));
    return `${source} ${createHash('sha256').update(bytes).digest('hex')}`;
  });
  return [...inputsOf(parent, context), ...hashes];
}

const runtimeInputs = (context) => ['tensorflow', 'onnx'].flatMap((name) => inputsOf(name, context));

const clone = cloneContext();
const build = () => run('npm', ['run', '--silent', 'build'], { cwd: clone, env: process.env });

function edit(path, from, to) {
  const text = readFileSync(join(clone, path), 'utf8');
  expect(text).toMatch(from);
  writeFileSync(join(clone, path), text.replace(from, to));
}

/** Builds the clone, and has its own CDK app stage a context. */
async function stage() {
  await build();
  const out = scratchFolder();
  const env = { ...process.env, CDK_OUTDIR: out, CDK_VALIDATION: 'false' };
  await run(process.execPath, [join(clone, 'dist/cdk-app.js')], { env });
  const [{ source }] = Object.values(
    JSON.parse(readFileSync(join(out, 'Tensorlane.assets.json'))).dockerImages,
  );
  // The folder's name is the hash of the context.
  return { name: source.directory, context: join(out, source.directory) };
}

let fromClone;
let first;
beforeAll(async () => {
  symlinkSync(packagePath('node_modules'), join(clone, 'node_modules'));
  await build();
  fromClone = { inputs: runtimeInputs(clone), hadInfra: existsSync(join(clone, 'dist/infra.js')) };
  for (const name of ['infra', 'docs']) cpSync(packagePath(name), join(clone, name), { recursive: true });
  first = await stage();
});

test("the runtime stages get the same two files from a clone as from the CDK's context", () => {
  expect(new Set(fromClone.inputs).size).toBe(2);
  expect(runtimeInputs(first.context)).toEqual(fromClone.inputs);
});

test('neither context holds the constructs, so a change to one makes no new image', async () => {
  expect(fromClone.hadInfra).toBe(false);
  expect(readdirSync(join(first.context, 'dist')).filter((name) => /infra|cdk/.test(name))).toEqual([]);
  appendFileSync(join(clone, 'infra/fleet/workers.ts'), 'process.env.CHANGED = "1";\n');
  expect((await stage()).name).toBe(first.name);
});

test("a change to the worker makes a new image, and leaves the runtime stages' inputs as they were", async () => {
  appendFileSync(join(clone, 'gpu-worker/app/worker.ts'), 'process.env.CHANGED = "1";\n');
  appendFileSync(join(clone, 'gpu-worker/image/build.sh'), '# changed\n');
  edit('contracts/limits.ts', /archiveEntries: /g, 'archiveEntries: 1 + ');
  edit('contracts/aws/clients.ts', /connectionTimeout: /, 'connectionTimeout: 1 + ');
  edit('contracts/errors.ts', /http: 504/, 'http: 599');
  edit('gpu-worker/platform/gpu/driver.ts', /TIMEOUT_MS = /, 'TIMEOUT_MS = 1 + ');
  edit('package.json', /"version": "/, '"version": "1');
  const { name, context } = await stage();
  expect(name).not.toBe(first.name);
  expect(runtimeInputs(context)).toEqual(fromClone.inputs);
  expect(runtimeInputs(clone)).toEqual(fromClone.inputs);
});

test('a change of a pin does reach the runtime stages', async () => {
  edit('contracts/runtime-wheels.ts', /nvidia-cublas 1/, 'nvidia-cublas 2');
  await build();
  expect(runtimeInputs(clone)).not.toEqual(fromClone.inputs);
});
