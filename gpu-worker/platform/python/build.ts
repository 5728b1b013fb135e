/** Installs exactly what a lock names into a folder, which can then be moved, or packed for another machine. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { installConda } from './conda.ts';
import { type Lock, PLATFORMS } from './lock.ts';
import { type Progress, step } from './progress.ts';
import type { Requirements } from './requirements.ts';
import { run, ToolFailure, type Tools, withTools } from './tools.ts';

/** pip and uv refuse to change an environment that has this file, and print its message (PEP 668). */
const EXTERNALLY_MANAGED = `[externally-managed]
Error=Tensorlane shares this environment between models. Add the package to the model's requirements.txt.
`;

export async function build(
  lock: Lock,
  requirements: Requirements,
  folder: string,
  progress: Progress,
): Promise<void> {
  const torch = lock.conda.find(({ name }) => name === 'pytorch');
  const label = `Installing Python ${lock.python}${torch ? ` and PyTorch ${torch.version} for a CPU` : ''}`;
  try {
    await withTools(progress, async (tools) => {
      await step(progress, label, () => installConda(tools, lock.conda, folder));
      if (lock.wheels.length > 0) await installWheels(tools, lock, requirements, folder);
    });
    await step(progress, 'Compiling bytecode', () => compileBytecode(lock, folder));
  } catch (cause) {
    if (!(cause instanceof ToolFailure)) throw cause;
    throw new TensorlaneError('unavailable', `Cannot install the model's packages: ${cause.message}`, {
      cause,
    });
  }
  await writeFile(join(folder, `lib/python${lock.python}/EXTERNALLY-MANAGED`), EXTERNALLY_MANAGED);
}

async function installWheels(
  tools: Tools,
  { wheels, platform }: Lock,
  requirements: Requirements,
  folder: string,
): Promise<void> {
  const lines = wheels.map(({ text, hashes }) => [text, ...hashes].join(' --hash='));
  await step(
    tools.progress,
    `Installing ${wheels.length} ${wheels.length === 1 ? 'package' : 'packages'}`,
    () =>
      tools.uvPip('install', lines, requirements, [
        ...['--python', join(folder, 'bin/python'), '--python-platform', PLATFORMS[platform].uv],
        ...['--require-hashes', '--no-deps'],
      ]),
  );
}

/**
 * Without bytecode, each start of a model compiles all that it imports, which takes longer than the import itself.
 * Packages' own tests are left out. `-I -S` keeps their start-up hooks from running.
 */
async function compileBytecode({ python }: Lock, folder: string): Promise<void> {
  const args = [
    '-I',
    '-S',
    '-W',
    'ignore',
    '-m',
    'compileall',
    '-qq',
    '-j',
    '0',
    '-x',
    '/tests?/',
    `lib/python${python}`,
  ];
  await run(join(folder, 'bin/python'), args, { cwd: folder }).catch((error) => {
    // Status 1 is for files that are not valid Python, such as templates, which many packages have.
    if (!(error instanceof ToolFailure && error.status === 1)) throw error;
  });
}
