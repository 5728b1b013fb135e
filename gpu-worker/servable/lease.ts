import type { NamedTensors } from '../tensor/tensor.ts';
import type { InferenceCall, Servable } from './servable.ts';

/** What the repository attaches to a lease. */
export interface LeaseHooks {
  /** Called once, with the error that ended the lease, if one did. */
  readonly onRelease: (error?: unknown) => void;
  /** Lets a rollout watch a call. It gives the answer of `run`, and may go on reading it after the release. */
  readonly watch?: (call: InferenceCall, run: () => Promise<NamedTensors>) => Promise<NamedTensors>;
  /** For a canary, asked before `onRelease`: a lease on the stable version, if the failed request should go there. */
  readonly fallBack?: (error: unknown) => Lease | undefined;
}

/** One request's hold on a version, which stays loaded until `release`. */
export class Lease {
  readonly servable: Servable;
  readonly signal: AbortSignal | undefined;
  private readonly hooks: LeaseHooks;
  private released = false;

  constructor(servable: Servable, signal: AbortSignal | undefined, hooks: LeaseHooks) {
    this.servable = servable;
    this.signal = signal;
    this.hooks = hooks;
  }

  /** The outputs are good until `release`. */
  infer(call: InferenceCall): Promise<NamedTensors> {
    const run = (): Promise<NamedTensors> => this.servable.infer({ signal: this.signal, ...call });
    return this.hooks.watch ? this.hooks.watch(call, run) : run();
  }

  release(error?: unknown): void {
    if (this.released) return;
    this.released = true;
    this.hooks.onRelease(error);
  }

  /** Runs `work` and releases the lease. If a canary fails, `work` runs again on the stable version. */
  async use<T>(work: (lease: Lease) => Promise<T> | T): Promise<T> {
    try {
      const result = await work(this);
      this.release();
      return result;
    } catch (error) {
      const stable = this.hooks.fallBack?.(error);
      this.release(error);
      if (stable === undefined) throw error;
      return stable.use(work);
    }
  }
}
