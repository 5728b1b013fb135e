import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { findGpu, type Gpu, readGpu } from '../platform/gpu/driver.ts';
import { GpuHealth, type GpuHealthSettings } from '../platform/gpu/health.ts';
import type { Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import type { Service } from '../platform/service.ts';

const INTERVAL_MS = 15_000;

export interface GpuWatchSettings extends Omit<GpuHealthSettings, 'onFailedCheck'> {
  readonly log: Logger;
  readonly metrics: Metrics;
}

export interface GpuWatch extends Service {
  readonly health: GpuHealth;
}

/**
 * Follows a worker's GPU: it feeds the metrics, notices a card that has gone, and logs the doctor's report at the first
 * sign of trouble. Rejects if a GPU is required and the driver shows none.
 */
export async function watchGpu({ log, metrics, ...settings }: GpuWatchSettings): Promise<GpuWatch> {
  let reporting: Promise<void> | undefined;
  const report = (): Promise<void> => (reporting ??= logDiagnosis(settings.required, log));
  const health = new GpuHealth({ ...settings, onFailedCheck: report });

  const first = settings.required
    ? await readGpu().catch(async (cause: unknown) => {
        await report();
        throw new TensorlaneError(
          'precondition',
          `TENSORLANE_REQUIRE_GPU is set, but ${messageOf(cause)} A GPU instance that computes on its CPU costs as ` +
            'much and is far slower. To allow it, unset TENSORLANE_REQUIRE_GPU.',
        );
      })
    : await findGpu();
  if (first === undefined) return { health, stop: async () => {} };

  let clearFault: (() => void) | undefined;
  function onReading({ utilizationPercent, memoryUsedBytes }: Gpu): void {
    clearFault?.();
    clearFault = undefined;
    metrics.series('GpuUtilization')(utilizationPercent);
    metrics.series('GpuMemoryUsed')(memoryUsedBytes);
  }
  function onSilence(error: unknown): void {
    if (clearFault !== undefined || !settings.required) return;
    log.error(`The worker is not ready while ${messageOf(error)}`);
    clearFault = health.noteFault(messageOf(error));
    void report();
  }
  onReading(first);
  const timer = setInterval(() => readGpu().then(onReading, onSilence), INTERVAL_MS).unref();
  return { health, stop: async () => clearInterval(timer) };
}

async function logDiagnosis(needsGpu: boolean, log: Logger): Promise<void> {
  const { diagnose } = await import('./doctor/diagnose.ts');
  for (const { level, subject, message, details = [] } of await diagnose({ needsGpu })) {
    const line = [`Doctor, on ${subject}: ${message}`, ...details].join(' ');
    if (level === 'problem') log.error(line);
    else log.warn(line);
  }
}
