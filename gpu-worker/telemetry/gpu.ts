import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

export interface GpuReading {
  readonly utilizationPercent: number;
  readonly memoryUsedBytes: number;
  readonly memoryTotalBytes: number;
}

/** One reading for each GPU that the driver shows, and none where there is no driver. */
export async function readGpus(): Promise<GpuReading[]> {
  const query = ['--query-gpu=utilization.gpu,memory.used,memory.total', '--format=csv,noheader,nounits'];
  const { stdout } = await promisify(execFile)('nvidia-smi', query, { timeout: 30_000 }).catch(() => ({
    stdout: '',
  }));
  return stdout
    .split('\n')
    .filter(Boolean)
    .map((line) => {
      // A figure that the card does not give is "[N/A]".
      const [percent = 0, usedMiB = 0, totalMiB = 0] = line.split(',').map((figure) => Number(figure) || 0);
      return {
        utilizationPercent: percent,
        memoryUsedBytes: usedMiB * 2 ** 20,
        memoryTotalBytes: totalMiB * 2 ** 20,
      };
    });
}
