/** The runtimes as the doctor knows them, and the way to try one. */
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Failure } from '../../../contracts/errors.ts';
import { packagePath } from '../../../contracts/installation.ts';
import type { HostProgram } from '../../backends/host/host-process.ts';
import { onnxHost } from '../../backends/onnx/onnx-backend.ts';
import { tfjsHost } from '../../backends/tfjs/tfjs-backend.ts';
import { createLogger } from '../../platform/log.ts';
import { hasLibtensorflow, libtensorflowPath } from '../../platform/runtimes/libtensorflow.ts';
import { hasOnnxRuntime, onnxRuntimeFolder } from '../../platform/runtimes/onnx-runtime.ts';
import { hasTfjs } from '../../platform/runtimes/tfjs.ts';

const PROBE_TIMEOUT_MS = 300_000;

export const RUNTIME_NAMES = ['tensorflow', 'onnx', 'tfjs'] as const;
export type RuntimeName = (typeof RUNTIME_NAMES)[number];

/** The major version of each of NVIDIA's libraries. */
const CUDA_12 = { cudart: 12, cublas: 12, cublasLt: 12, cufft: 11, cusolver: 11, cusparse: 12, cudnn: 9 };
const CUDA_13 = { cudart: 13, cublas: 13, cublasLt: 13, cufft: 12, curand: 10, nvrtc: 13, cudnn: 9 };

const filesOf = (majors: Record<string, number>): string[] =>
  Object.entries(majors).map(([name, major]) => `lib${name}.so.${major}`);

/** What each CUDA build opens. */
export const CUDA_LIBRARIES: Readonly<Record<RuntimeName, readonly string[]>> = {
  tensorflow: filesOf(CUDA_12),
  tfjs: filesOf(CUDA_12),
  onnx: filesOf(CUDA_13),
};

interface Runtime {
  /** The oldest driver that runs its CUDA. */
  readonly oldestDriver: number;
  /** The compute capability of the oldest card that it has kernels for. */
  readonly oldestCapability: number;
  isFetched(): boolean;
  /** Its folder, in which a CUDA build has `nvidia/`. These two fetch it if need be. */
  folder(): Promise<string>;
  host(device: 'cpu' | 'gpu'): Promise<Pick<HostProgram, 'args' | 'env'>>;
}

const tensorFlowFolder = async (): Promise<string> => dirname(dirname(await libtensorflowPath()));

export const RUNTIMES: Readonly<Record<RuntimeName, Runtime>> = {
  tensorflow: {
    oldestDriver: 525,
    oldestCapability: 6,
    isFetched: hasLibtensorflow,
    folder: tensorFlowFolder,
    host: async () => ({}),
  },
  onnx: {
    oldestDriver: 580,
    oldestCapability: 7.5,
    isFetched: hasOnnxRuntime,
    folder: onnxRuntimeFolder,
    host: onnxHost,
  },
  tfjs: {
    oldestDriver: 525,
    oldestCapability: 6,
    isFetched: () => hasTfjs() && hasLibtensorflow(),
    folder: tensorFlowFolder,
    host: (device) => tfjsHost(device, createLogger({ format: 'text', level: 'silent' })),
  },
};

export interface ProbeReport {
  /** The path of each of `CUDA_LIBRARIES`, or null. */
  readonly libraries?: Readonly<Record<string, string | null>>;
  readonly passed?: boolean;
  readonly failure?: Failure;
}

export interface Probe extends ProbeReport {
  readonly folder: string;
  readonly isCudaBuild: boolean;
  /** For TF.js, whether it has TensorFlow's kernels. */
  readonly isNative: boolean;
  /** What the runtime printed. */
  readonly output: string;
}

/** Opens a runtime as a worker would, and computes the known answers on `device`. */
export async function probe(name: RuntimeName, device: 'cpu' | 'gpu' | 'none'): Promise<Probe> {
  const folder = await RUNTIMES[name].folder();
  const { args = [], env } = await RUNTIMES[name].host(device === 'gpu' ? 'gpu' : 'cpu');
  const isCudaBuild = existsSync(join(folder, 'nvidia'));
  const program = ['--no-deprecation', packagePath('dist/doctor-probe.js')];
  const command = [...program, name, device, isCudaBuild ? 'cuda' : 'plain', ...args];
  const isNative = name !== 'tfjs' || args.length > 2;
  const options = {
    // At its usual level, TensorFlow keeps to itself why it passed over a GPU.
    env: { ...process.env, ...env, TF_CPP_MIN_LOG_LEVEL: '1' },
    timeout: PROBE_TIMEOUT_MS,
    killSignal: 'SIGKILL',
  } as const;
  return new Promise((resolve) => {
    execFile(process.execPath, command, options, (error, stdout, output) => {
      const reports: ProbeReport[] = stdout.match(/^\{.*\}$/gm)?.map((line) => JSON.parse(line)) ?? [];
      const found: ProbeReport = Object.assign({}, ...reports);
      const message = error?.killed
        ? `it hung for ${PROBE_TIMEOUT_MS / 1000} s.`
        : `it crashed (${error?.signal ?? error?.code}).`;
      const failure = found.passed ? undefined : (found.failure ?? { kind: 'device', message });
      resolve({ ...found, failure, folder, isCudaBuild, isNative, output });
    });
  });
}
