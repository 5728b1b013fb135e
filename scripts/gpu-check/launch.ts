/** `npm run gpu-check`: builds the check's programs, and runs or bundles them. They stay out of `dist/`, which ships. */
import { spawnSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import { build } from 'esbuild';
import { messageOf } from '../../contracts/errors.ts';
import { packagePath } from '../../contracts/installation.ts';
import { onnxRuntimeFolder } from '../../gpu-worker/platform/runtimes/onnx-runtime.ts';
import { forPrograms } from '../build/options.ts';
import { syncFolder } from '../build/sync-folder.ts';
import { writeBundle } from './bundle.ts';
import { gpuCheckCommand, type Options } from './options.ts';
import { openTorch } from './torch-environment.ts';

const PYTORCH_CHECK = 8;
const PROGRAMS = packagePath('node_modules/.cache/gpu-check');

const {
  bundle,
  cpu = false,
  only,
  python,
} = gpuCheckCommand()
  .option('--bundle [folder]', 'pack the check for a machine with no network, in gpu-check.out by default')
  .parse()
  .opts<Options & { bundle?: string | true }>();
// npm runs scripts at the top of the package, and folders are named from where the user is.
process.chdir(process.env.INIT_CWD ?? '.');

const { outputFiles = [] } = await build({
  ...forPrograms,
  entryPoints: ['gpu-check', 'bare-loop', 'hold-memory'].map((name) => ({
    in: `scripts/gpu-check/${name}.main.ts`,
    out: name,
  })),
  outdir: PROGRAMS,
  outExtension: { '.js': '.mjs' },
  splitting: false,
});
syncFolder(PROGRAMS, new Map(outputFiles.map(({ path, contents }) => [path, contents])));

try {
  if (bundle !== undefined) await writeBundle(resolve(bundle === true ? 'gpu-check.out' : bundle), PROGRAMS);
  else {
    // A download must not count against the checks' time.
    await onnxRuntimeFolder();
    if (!python && (only?.includes(PYTORCH_CHECK) ?? true)) (await openTorch(cpu)).release();
    const command = [join(PROGRAMS, 'gpu-check.mjs'), ...process.argv.slice(2)];
    process.exitCode = spawnSync(process.execPath, command, { stdio: 'inherit' }).status ?? 1;
  }
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
