import { TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { GpuHealth } from '../../platform/gpu/health.ts';
import type { LoadOptions, TensorModel } from '../backend.ts';
import { HostEnded, HostProcess, type HostProgram } from './host-process.ts';
import { type CrashLimits, HostedModel, type Seat } from './hosted-model.ts';
import type { ModelFacts, ModelSource } from './messages.ts';

export interface HostLimits extends CrashLimits {
  /** Models past this many share processes, since each process costs memory and a CUDA context. */
  readonly processes: number;
  /** How long one load or run may take before its process is stopped. */
  readonly hangMs: number;
}

export const HOST_LIMITS: HostLimits = {
  processes: 4,
  hangMs: MODEL_LIMITS.hostedRunSeconds * 1000,
  crashes: 3,
  setAsideMs: 60_000,
};

/**
 * Runs one runtime's models on one device in child processes, so that they neither block nor crash the server.
 * A process starts for a model and ends with its last one.
 */
export class HostPool {
  readonly #runtime: string;
  readonly #limits: HostLimits;
  readonly #modelCounts = new Map<HostProcess, number>();
  #lastId = 0;

  constructor(runtime: string, limits: HostLimits = HOST_LIMITS) {
    this.#runtime = runtime;
    this.#limits = limits;
  }

  async load(
    program: HostProgram,
    source: ModelSource,
    { log, gpu }: Pick<LoadOptions, 'log' | 'gpu'>,
  ): Promise<TensorModel> {
    const takeSeat = (): Promise<Seat> => this.#takeSeat(program, source, gpu?.health);
    const seat = await takeSeat().catch((error: unknown) => {
      throw error instanceof HostEnded
        ? error.asFailure(`Loading the model failed: ${this.#runtime}`)
        : error;
    });
    for (const warning of seat.facts.warnings) log.warn(warning);
    return new HostedModel(seat, {
      ...this.#limits,
      runtime: this.#runtime,
      format: source.format,
      log,
      gpu,
      takeSeat,
      leaveSeat: (taken) => this.#leaveSeat(taken),
    });
  }

  async #takeSeat(program: HostProgram, source: ModelSource, health: GpuHealth | undefined): Promise<Seat> {
    const host = this.#join(program);
    const id = ++this.#lastId;
    try {
      await health?.check(this.#runtime, () => checkIn(host));
      const { facts } = await host.request({ action: 'load', model: id, source });
      return { host, id, facts: facts as ModelFacts };
    } catch (error) {
      await this.#leave(host);
      if (error instanceof HostEnded && error.blame === 'innocent')
        return this.#takeSeat(program, source, health);
      throw error;
    }
  }

  async #leaveSeat({ host, id }: Seat): Promise<void> {
    if (await this.#leave(host)) return;
    await host.request({ action: 'close', model: id }).catch((error: unknown) => {
      if (!(error instanceof HostEnded)) throw error;
    });
  }

  /** A new process while there is room for one, or else the one with the fewest models. */
  #join(program: HostProgram): HostProcess {
    for (const host of this.#modelCounts.keys()) if (host.ended) this.#modelCounts.delete(host);
    const [emptiest] = [...this.#modelCounts].sort(([, a], [, b]) => a - b);
    const [host, count] =
      emptiest !== undefined && this.#modelCounts.size >= this.#limits.processes
        ? emptiest
        : [new HostProcess(program, this.#limits.hangMs), 0];
    this.#modelCounts.set(host, count + 1);
    return host;
  }

  /** Stops the process if no other model needs it, and says whether it did. */
  async #leave(host: HostProcess): Promise<boolean> {
    const count = this.#modelCounts.get(host) ?? 0;
    if (count > 1) {
      this.#modelCounts.set(host, count - 1);
      return false;
    }
    this.#modelCounts.delete(host);
    await host.stop();
    return true;
  }
}

async function checkIn(host: HostProcess): Promise<void> {
  await host.request({ action: 'check' }).catch((cause: unknown) => {
    if (!(cause instanceof HostEnded) || cause.blame === 'innocent') throw cause;
    throw new TensorlaneError('device', cause.deviceFault ?? `it ${cause.message}`, { cause });
  });
}
