/** Follows the Dockerfile with no Docker. Each stage is a folder that stands for its root. */
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { IgnoreStrategy } from 'aws-cdk-lib/core';
import { packagePath } from '../../../contracts/installation.ts';
import { synthesize } from '../../support/synthesize.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

export const run = promisify(execFile);

/** These install Debian packages and add a user. */
const NEEDS_A_CONTAINER = ['tools', 'user'];

/** By name, each stage's parent and instructions. The last is called `image`. */
export const STAGES = new Map(
  readFileSync(packagePath('gpu-worker/Dockerfile'), 'utf8')
    .split(/^(?=FROM )/m)
    .slice(1)
    .map((text) => {
      const [from, ...instructions] = text.match(/^[A-Z]+ .*/gm).map((line) => line.split(' '));
      const [parent, , name = 'image'] = from.slice(1).filter((word) => !word.startsWith('--'));
      return [name, { parent, instructions }];
    }),
);

export function parseCopy([, ...words]) {
  const [source, target] = words.slice(-2);
  return { stage: words.find((word) => word.startsWith('--from='))?.slice('--from='.length), source, target };
}

/** What the CDK would send to Docker, by the variant of each image: `slim` for the fleet, and `cpu` for the lane. */
export async function stagedContexts(settings = {}) {
  const { folder, read } = await synthesize(settings);
  return Object.fromEntries(
    Object.values(read('Tensorlane.assets.json').dockerImages).map(({ source }) => [
      source.dockerBuildArgs.VARIANT,
      { context: join(folder, source.directory), args: source.dockerBuildArgs },
    ]),
  );
}

/** What Docker would be sent from a clone that has never been built. */
export function cloneContext() {
  const context = scratchFolder();
  const rules = readFileSync(packagePath('.dockerignore'), 'utf8').trim().split('\n');
  const ignore = IgnoreStrategy.docker(packagePath(), rules);
  const folders = readdirSync(packagePath()).filter(
    (name) => !['node_modules', '.git', 'dist'].includes(name),
  );
  for (const name of folders) {
    const filter = (path) => statSync(path).isDirectory() || !ignore.ignores(path);
    cpSync(packagePath(name), join(context, name), { recursive: true, filter });
  }
  return context;
}

/** Copies as COPY does, by hard links. */
export async function copy(source, target) {
  const isFolder = statSync(source).isDirectory();
  mkdirSync(isFolder ? target : dirname(target), { recursive: true });
  await run('cp', ['--archive', '--link', '--no-target-directory', source, target]);
}

/** Runs a RUN instruction in the stage whose root is `root`. */
export function runStep([, program, ...words], root, args) {
  const inStage = words.map((word) => (word.startsWith('/') ? join(root, word) : word));
  const env = { ...process.env, ...args, IMAGE_ROOT: join(root, 'opt/tensorlane') };
  return run(program, inStage, { env, maxBuffer: 2 ** 26 });
}

/** Gives each stage's root and what it printed. `prepare` may put files in a root before the stage's instructions. */
export async function buildImage({ context, args }, prepare = async (_stage, _root) => {}) {
  const built = {};
  for (const [name, { parent, instructions }] of STAGES) {
    const stage = { root: scratchFolder(), output: '' };
    if (parent in built) await copy(built[parent].root, stage.root);
    await prepare(name, stage.root);
    // A stage sees only the arguments that it declares.
    const declared = {};
    for (const instruction of instructions) {
      const [kind, first, , step] = instruction;
      if (kind === 'ARG') declared[first] = args[first];
      if (kind === 'COPY') {
        const { stage: from, source, target } = parseCopy(instruction);
        await copy(join(from ? built[from].root : context, source), join(stage.root, target));
      }
      if (kind === 'RUN' && !NEEDS_A_CONTAINER.includes(step))
        stage.output += (await runStep(instruction, stage.root, declared)).stdout;
    }
    built[name] = stage;
  }
  return built;
}
