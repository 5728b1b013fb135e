import { kindOf, messageOf, TensorlaneError } from '../../../contracts/errors.ts';

export interface GpuHealthSettings {
  /** A model that cannot use the GPU fails to load. Otherwise it runs on the CPU, with a warning. */
  readonly required: boolean;
  /** Called when a runtime fails its check. */
  readonly onFailedCheck?: () => void;
  /** Called when this process can never use the GPU again, and only another one could. */
  readonly onContextLost?: (reason: string) => void;
}

/** Whether a worker's GPU can be trusted, going by what the runtimes and the driver have reported. */
export class GpuHealth {
  readonly required: boolean;
  private readonly faults = new Set<{ readonly reason: string }>();
  private hasPassed = false;
  private hasLostContext = false;
  private failedCheck: string | undefined;

  constructor(private readonly settings: GpuHealthSettings) {
    this.required = settings.required;
  }

  /**
   * Why the worker must not be called ready, if so. A runtime that cannot use a GPU on which another works fails only
   * its own models: a new worker would do no better.
   */
  get problem(): string | undefined {
    const [fault] = this.faults;
    return fault?.reason ?? (this.required && !this.hasPassed ? this.failedCheck : undefined);
  }

  /** Runs a runtime's check of known answers. Only a rejection as `device` counts against the GPU, which may be merely full. */
  async check(runtime: string, checkKnownAnswers: () => Promise<unknown>): Promise<void> {
    try {
      await checkKnownAnswers();
      this.hasPassed = true;
    } catch (cause) {
      if (kindOf(cause) !== 'device') throw cause;
      this.failedCheck = `${runtime} cannot use the GPU: ${messageOf(cause)}`;
      this.settings.onFailedCheck?.();
      throw new TensorlaneError('device', this.failedCheck, { cause });
    }
  }

  /** Notes a fault, which lasts until the returned function is called. */
  noteFault(reason: string): () => void {
    const fault = { reason };
    this.faults.add(fault);
    return () => void this.faults.delete(fault);
  }

  /** Notes a fault that lasts as long as this process does. */
  loseContext(reason: string): void {
    if (this.hasLostContext) return;
    this.hasLostContext = true;
    this.noteFault(reason);
    this.settings.onContextLost?.(reason);
  }
}
