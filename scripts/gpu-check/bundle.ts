/** Packs all that the check needs on a machine with PyTorch for CUDA 13, and with no Node and no network. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { packagePath } from '../../contracts/installation.ts';
import { PLATFORM } from '../../gpu-worker/platform/runtimes/install.ts';
import {
  ONNX_CUDA_BUILD,
  onnxWithoutNvidiaLibraries,
} from '../../gpu-worker/platform/runtimes/onnx-runtime.ts';
import { progress } from '../bench/report.ts';

const PART_BYTES = 50_000_000;
const PYTHON_SCRIPTS = ['scripts/gpu-check/torch_loop.py', 'scripts/gpu-check/torch_models.py'];
const PART = /^part-\d+$/;

/** glibc must be the machine's own. */
const GLIBC = /^lib(c|m|dl|rt|pthread|util)\.so/;
/** The makers' Node takes these from the machine too, as ONNX Runtime and PyTorch do. */
const COMPILERS_LIBRARIES = /^lib(stdc\+\+|gcc_s)\.so/;

/** `programs` is the folder of the check's own. */
export async function writeBundle(folder: string, programs: string): Promise<void> {
  if (PLATFORM !== 'linux-x64') throw new Error(`The bundle is made on linux-x64, and this is ${PLATFORM}.`);
  const stage = realpathSync(mkdtempSync(join(tmpdir(), 'tensorlane-bundle-')));
  try {
    addNode(join(stage, 'node'));
    for (const path of ['package.json', 'dist', ...PYTHON_SCRIPTS, ...nativePackages()]) {
      cpSync(packagePath(path), join(stage, 'app', path), { recursive: true });
    }
    cpSync(programs, join(stage, 'app/gpu-check'), { recursive: true });
    const runtime = join(stage, 'cache/runtimes', `${ONNX_CUDA_BUILD}-${PLATFORM}`);
    cpSync(await onnxWithoutNvidiaLibraries(), runtime, { recursive: true });
    writeParts(stage, folder);
  } finally {
    rmSync(stage, { recursive: true, force: true });
  }
}

/** The running Node, with the libraries that it finds beside itself, as conda's does. */
function addNode(prefix: string): void {
  const node = join(prefix, 'bin/node');
  cpSync(process.execPath, node);
  for (const [name, path] of librariesOf(process.execPath)) {
    if (path.startsWith(`${dirname(dirname(process.execPath))}/`))
      cpSync(realpathSync(path), join(prefix, 'lib', name));
  }
  const outside = librariesOf(node).filter(
    ([name, path]) => !path.startsWith(prefix) && !COMPILERS_LIBRARIES.test(name),
  );
  if (outside.length > 0) {
    throw new Error(
      `${process.execPath} needs this machine's ${outside.map(([name]) => name).join(', ')}. ` +
        'Make the bundle with a Node from nodejs.org or conda-forge.',
    );
  }
}

/** All but glibc's. */
function librariesOf(program: string): [name: string, path: string][] {
  const listing = execFileSync('ldd', [program], { encoding: 'utf8', env: { PATH: process.env.PATH } });
  return [...listing.matchAll(/^\s*(\S+) => (.*?)(?: \(0x\w+\))?$/gm)]
    .map(([, name = '', path = '']): [string, string] => [basename(name), path])
    .filter(([name]) => !GLIBC.test(name) && !name.startsWith('ld-linux'));
}

/** What an installed package would bring with it, on this machine. */
function nativePackages(): string[] {
  type Locked = Readonly<Record<string, { dev?: boolean; devOptional?: boolean; peer?: boolean }>>;
  const { packages }: { packages: Locked } = JSON.parse(
    readFileSync(packagePath('package-lock.json'), 'utf8'),
  );
  return Object.entries(packages)
    .filter(([path, { dev, devOptional, peer }]) => path && !dev && !devOptional && !peer)
    .map(([path]) => path)
    .filter((path) => existsSync(packagePath(path)));
}

function writeParts(stage: string, folder: string): void {
  const parts = (): string[] =>
    readdirSync(folder)
      .filter((name) => PART.test(name))
      .sort();
  mkdirSync(folder, { recursive: true });
  for (const stale of parts()) rmSync(join(folder, stale));
  const pack = `set -o pipefail; tar -C "$1" -cz . | split --bytes=${PART_BYTES} --numeric-suffixes - part-`;
  execFileSync('bash', ['-c', pack, 'pack', stage], { cwd: folder });
  const hashOf = (name: string): string =>
    createHash('sha256')
      .update(readFileSync(join(folder, name)))
      .digest('hex');
  const hashes = parts().map((name) => `${hashOf(name)}  ${name}`);
  const script = readFileSync(packagePath('scripts/gpu-check/run.sh'), 'utf8');
  writeFileSync(join(folder, 'run.sh'), script.replace('@HASHES@', hashes.join('\n')), { mode: 0o755 });
  progress(
    `Wrote run.sh and ${hashes.length} parts to ${folder}. Copy them to one folder, and run "sh run.sh" there.`,
  );
}
