import { existsSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { usesCuda } from './cuda.ts';
import { CUDA_12_WHEELS, CUDA_FILES } from './cuda-wheels.ts';
import { installOnce, isInstalled, PLATFORM } from './install.ts';
import { fromWheels, type Wheel } from './wheels.ts';

const TENSORFLOW_VERSION = '2.21.0';
const CPU_BUILD = `tensorflow-${TENSORFLOW_VERSION}`;
const CUDA_BUILD = `tensorflow-cuda-${TENSORFLOW_VERSION}`;

function wheel(name: string, sha256: string): Wheel {
  return { name, version: TENSORFLOW_VERSION, sha256 };
}

const CPU_WHEELS: Readonly<Record<string, Wheel>> = {
  'linux-x64': wheel('tensorflow-cpu', 'dcc8afd32930e42d5296b6ee19078b773706830af4ea97fbe503b9f5e0f820cb'),
  'linux-arm64': wheel('tensorflow', 'b07d15737406533898e36c7ef7944b1be18e9028dc521b9229952c537bbc5552'),
  'darwin-arm64': wheel('tensorflow', '56ecd7d47429acbe1df2694d50b75bf9fc3995ac92cb367cd9af6c4780ead712'),
};

const CUDA_WHEEL = wheel('tensorflow', 'b3b95643c4e70eb925839938fb35cbe142f317ec84af6844ee61513713bb13c0');

const LIBRARY = process.platform === 'darwin' ? 'libtensorflow_cc.2.dylib' : 'libtensorflow_cc.so.2';

/** The names that the C API's library has in a wheel, in the makers' C archives and in conda. */
const LIBRARY_NAMES = ['libtensorflow.so.2', 'libtensorflow.so', 'libtensorflow.dylib', LIBRARY];

/** The two libraries, their licences, and the C headers that the TF.js binding is compiled against. */
const WANTED = [
  /^tensorflow\/libtensorflow_(cc|framework)\.(so\.2|2\.dylib)$/,
  /^tensorflow[\w.-]*\.libs\//,
  /^tensorflow\/THIRD_PARTY_NOTICES\.txt$/,
  /^tensorflow\/include\/(tensorflow\/c|tensorflow\/core\/platform|tsl\/platform|xla\/tsl\/c)\/(eager\/)?\w+\.h$/,
];

export function hasLibtensorflow(): boolean {
  return (
    Boolean(process.env.TENSORLANE_LIBTENSORFLOW) ||
    isInstalled(usesCuda(CUDA_BUILD) ? CUDA_BUILD : CPU_BUILD)
  );
}

/** The shared library that exports TensorFlow's C API, fetched on first use. */
export async function libtensorflowPath(): Promise<string> {
  const named = process.env.TENSORLANE_LIBTENSORFLOW;
  if (named) return existingCopy(resolve(named));

  const cpuWheel = CPU_WHEELS[PLATFORM];
  if (cpuWheel === undefined) {
    const remedy =
      process.platform === 'win32'
        ? 'On Windows, run Tensorlane inside WSL.'
        : 'Set TENSORLANE_LIBTENSORFLOW to a libtensorflow built for this machine.';
    throw new TensorlaneError(
      'unsupported',
      `TensorFlow ${TENSORFLOW_VERSION} is published for ${Object.keys(CPU_WHEELS).join(', ')}, not ${PLATFORM}. ${remedy}`,
    );
  }
  // The CUDA build looks for NVIDIA's libraries in `../nvidia/`, which is where their wheels put them.
  const folder = usesCuda(CUDA_BUILD)
    ? await installOnce(CUDA_BUILD, fromWheels([CUDA_WHEEL, ...CUDA_12_WHEELS], [...WANTED, CUDA_FILES]))
    : await installOnce(CPU_BUILD, fromWheels([cpuWheel], WANTED));
  return join(folder, 'tensorflow', LIBRARY);
}

function existingCopy(path: string): string {
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) return path;
  const candidates = ['.', 'lib'].flatMap((folder) => LIBRARY_NAMES.map((name) => join(path, folder, name)));
  const found = candidates.find((candidate) => existsSync(candidate));
  if (found !== undefined) return found;
  throw new TensorlaneError(
    'precondition',
    `TENSORLANE_LIBTENSORFLOW is ${quote(path, 300)}, which is neither a file nor a folder that holds ` +
      `${LIBRARY_NAMES.join(' or ')}. Unset it to have TensorFlow fetched.`,
  );
}
