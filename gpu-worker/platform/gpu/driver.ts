/** What NVIDIA's driver says. It is asked through `nvidia-smi`, so that a GPU that hangs holds up only that program. */
import { type ExecException, execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { promisify } from 'node:util';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';

const MiB = 2 ** 20;
/** With less free memory, a runtime cannot start: TensorFlow then waits for memory for ever, and TF.js crashes. */
const LEAST_FREE_MIB = 512;
const FIELDS = 'utilization.gpu,memory.used,memory.total,uuid,driver_version,compute_cap,name';
const TIMEOUT_MS = 30_000;

/** NVIDIA's driver on Linux and in a container, and under WSL. */
const DRIVER_FILES = ['/dev/nvidiactl', '/usr/lib/wsl/lib/libcuda.so.1'];

export interface Gpu {
  readonly name: string;
  readonly uuid: string;
  readonly driverVersion: string;
  readonly computeCapability: number;
  readonly utilizationPercent: number;
  /** By every process of the machine. */
  readonly memoryUsedBytes: number;
  readonly memoryTotalBytes: number;
}

export function hasNvidiaDriver(): boolean {
  return DRIVER_FILES.some((file) => existsSync(file));
}

/** Whether models should run on a GPU here, whether or not that GPU works. */
export async function hasGpu(): Promise<boolean> {
  if (/^(-\d+)?$/.test(process.env.CUDA_VISIBLE_DEVICES ?? '0')) return false;
  return hasNvidiaDriver() || (await findGpu()) !== undefined;
}

/** Throws `busy` if the card is too full for a runtime to start on. */
export function checkRoomToStart({ memoryTotalBytes, memoryUsedBytes }: Gpu): void {
  if (memoryTotalBytes === 0 || memoryTotalBytes - memoryUsedBytes >= LEAST_FREE_MIB * MiB) return;
  const message = `The GPU is out of memory: a runtime needs ${LEAST_FREE_MIB} MiB free to start.`;
  throw new TensorlaneError('busy', message);
}

export function findGpu(): Promise<Gpu | undefined> {
  return readGpu().catch(() => undefined);
}

/** The GPU that models run on, as it is now. Rejects with the reason if the driver shows none. */
export async function readGpu(): Promise<Gpu> {
  const visible = process.env.CUDA_VISIBLE_DEVICES;
  const query = [`--query-gpu=${FIELDS}`, '--format=csv,noheader,nounits'];
  const { stdout } = await promisify(execFile)('nvidia-smi', query, { timeout: TIMEOUT_MS }).catch(
    (cause: ExecException) => {
      throw new TensorlaneError('device', `nvidia-smi shows no GPU: ${whyItFailed(cause)}`, { cause });
    },
  );
  const gpus = stdout.split('\n').filter(Boolean).map(parseGpu);
  const gpu = firstVisible(gpus, visible);
  if (gpu !== undefined) return gpu;
  const hidden = gpus.length > 0 ? ` that CUDA_VISIBLE_DEVICES, which is ${quote(visible ?? '')}, names` : '';
  throw new TensorlaneError('device', `nvidia-smi shows no GPU${hidden}.`);
}

/** CUDA's device 0 is the first entry of `CUDA_VISIBLE_DEVICES`: a number, or the start of a UUID. */
export function firstVisible(gpus: readonly Gpu[], visible = '0'): Gpu | undefined {
  const [entry = ''] = visible.split(',').map((part) => part.trim());
  if (/^\d+$/.test(entry)) return gpus[Number(entry)];
  // A slice of a card has a UUID of its own, which this query does not list.
  if (entry.startsWith('MIG-')) return gpus[0];
  return gpus.find(({ uuid }) => entry !== '' && uuid.startsWith(entry));
}

function parseGpu(line: string): Gpu {
  const [percent, usedMiB, totalMiB, uuid = '', driverVersion = '', capability, ...name] = line.split(', ');
  // A figure that the card does not give is "[N/A]".
  const figure = (text: string | undefined): number => Number(text) || 0;
  return {
    name: name.join(', '),
    uuid,
    driverVersion,
    computeCapability: figure(capability),
    utilizationPercent: figure(percent),
    memoryUsedBytes: figure(usedMiB) * MiB,
    memoryTotalBytes: figure(totalMiB) * MiB,
  };
}

function whyItFailed({ code, killed, stdout = '', stderr = '', message }: ExecException): string {
  if (String(code) === 'ENOENT') return 'it is not installed.';
  if (killed) return `it gave no answer in ${TIMEOUT_MS / 1000} s.`;
  return `${stdout} ${stderr}`.replace(/\s+/g, ' ').trim().slice(0, 300) || message;
}
