import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePorts } from '../free-ports.ts';
import { pythonProgram } from '../python.ts';

export interface TritonOptions {
  /** A model repository. The wheel has only the Python backend, so each model is a `model.py` or an ensemble. */
  readonly repository: string;
  /** The environment in `test/python/` that the models run in. It must hold `nvidia-pytriton`. @default 'triton' */
  readonly environment?: string;
  /** More flags for `tritonserver`. */
  readonly flags?: readonly string[];
}

export interface RunningTriton {
  readonly url: string;
  readonly grpcAddress: string;
  readonly metricsUrl: string;
  /** The server's. Each instance of a model is a child process of it. */
  readonly pid: number;
  /** `performance.now()` just before the process started. */
  readonly startedAt: number;
  log(): string;
  stop(): Promise<void>;
}

interface PythonPaths {
  readonly packages: string;
  readonly version: string;
  readonly libraries: string;
  readonly home: string;
}

const HOST = '127.0.0.1';
const START_TIMEOUT_MS = 300_000;
const PRINT_PATHS = `import json, sys, sysconfig
print(json.dumps({"packages": sysconfig.get_path("platlib"), "version": sysconfig.get_python_version(),
                  "libraries": sysconfig.get_config_var("LIBDIR"), "home": sys.base_prefix}))`;

/** Starts the real Triton server from the `nvidia-pytriton` wheel, on loopback, and waits for its first loads. */
export async function startTriton({
  repository,
  environment = 'triton',
  flags = [],
}: TritonOptions): Promise<RunningTriton> {
  const python = pythonProgram(environment);
  const paths: PythonPaths = JSON.parse(execFileSync(python, ['-c', PRINT_PATHS], { encoding: 'utf8' }));
  const home = join(paths.packages, 'pytriton/tritonserver');

  // The backend looks for its stub beside itself, and the wheel ships one for each version of Python.
  const backends = mkdtempSync(join(tmpdir(), 'tensorlane-triton-'));
  cpSync(join(home, 'backends'), backends, { recursive: true });
  cpSync(join(home, 'python_backend_stubs', paths.version), join(backends, 'python'), { recursive: true });

  const ports = await freePorts(3);
  const listeners = ['http', 'grpc', 'metrics'].flatMap((name, index) => [
    `--${name}-address=${HOST}`,
    `--${name}-port=${ports[index]}`,
  ]);
  const env = {
    ...process.env,
    PATH: [dirname(python), process.env.PATH].join(delimiter),
    LD_LIBRARY_PATH: [join(paths.packages, 'nvidia_pytriton.libs'), paths.libraries].join(delimiter),
    PYTHONHOME: paths.home,
    PYTHONPATH: paths.packages,
  };
  const args = [
    `--model-repository=${repository}`,
    `--backend-directory=${backends}`,
    ...listeners,
    ...flags,
  ];
  const startedAt = performance.now();
  const child = spawn(join(home, 'bin/tritonserver'), args, { env, stdio: ['ignore', 'pipe', 'pipe'] });
  const exited = once(child, 'exit');
  let log = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text: string) => {
      log = (log + text).slice(-100_000);
    });
  }

  async function stop(): Promise<void> {
    child.kill('SIGTERM');
    await exited;
    rmSync(backends, { recursive: true, force: true });
  }

  // Triton opens its ports only once the first loads have ended, and the metrics port last.
  while (!log.includes('Started Metrics Service')) {
    if ((child.exitCode ?? child.signalCode) !== null || performance.now() - startedAt > START_TIMEOUT_MS) {
      await stop();
      throw new Error(`Triton did not start:\n${log}`);
    }
    await sleep(10);
  }
  return {
    url: `http://${HOST}:${ports[0]}`,
    grpcAddress: `${HOST}:${ports[1]}`,
    metricsUrl: `http://${HOST}:${ports[2]}/metrics`,
    pid: child.pid as number,
    startedAt,
    log: () => log,
    stop,
  };
}
