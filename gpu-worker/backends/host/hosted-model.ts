import { setTimeout as sleep } from 'node:timers/promises';
import { kindOf, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { noteGarbage } from '../../platform/garbage.ts';
import type { GpuHealth } from '../../platform/gpu/health.ts';
import type { Signature } from '../../tensor/signature.ts';
import { type NamedTensors, totalBytes } from '../../tensor/tensor.ts';
import type { LoadOptions, ModelFormat, TensorModel } from '../backend.ts';
import { HostEnded, type HostProcess } from './host-process.ts';
import type { ModelFacts, RunRequest } from './messages.ts';

/** How often a model tries to get back onto a GPU that has failed. */
const RECOVERY_INTERVAL_MS = 5_000;

/** A model, loaded in a process. */
export interface Seat {
  readonly host: HostProcess;
  readonly id: number;
  readonly facts: ModelFacts;
}

export interface CrashLimits {
  /** A model that ends its process this many times in a row is set aside. */
  readonly crashes: number;
  readonly setAsideMs: number;
}

export interface Hosting extends CrashLimits, Pick<LoadOptions, 'log' | 'gpu'> {
  readonly runtime: string;
  readonly format: ModelFormat;
  /** Loads the model again, on the same device. */
  takeSeat(): Promise<Seat>;
  leaveSeat(seat: Seat): Promise<void>;
}

/** A model in a host process, which it outlives: when that ends, the model loads again in another. */
export class HostedModel implements TensorModel {
  readonly kind = 'tensor';
  readonly format: ModelFormat;
  readonly device: string;
  readonly tags: readonly string[] = [];
  readonly signatures: ReadonlyMap<string, Signature>;
  readonly concurrency: number;
  readonly copiesPerBucket: boolean | undefined;
  readonly withheldOutputs: readonly string[] | undefined;
  readonly #hosting: Hosting;
  readonly #warned = new Set<string>();
  #seat: Seat;
  #reseating: Promise<void> | undefined;
  #warmUp: (() => Promise<void>) | undefined;
  /** Why the model is not back on the GPU, between two tries. Calls get it at once. */
  #outage: unknown;
  #crashes = 0;
  #lastCrashAt = 0;
  #closed = false;

  constructor(seat: Seat, hosting: Hosting) {
    this.#hosting = hosting;
    this.#seat = seat;
    this.format = hosting.format;
    this.device = seat.facts.device;
    this.signatures = seat.facts.signatures;
    this.concurrency = seat.facts.concurrency;
    this.copiesPerBucket = seat.facts.copiesPerBucket;
    this.withheldOutputs = seat.facts.withheldOutputs;
    void this.#watch(seat);
  }

  run(
    _: Signature,
    inputs: NamedTensors,
    outputs: readonly string[],
    bucket?: number,
  ): Promise<NamedTensors> {
    return this.#run({ outputs, bucket, atOnce: this.concurrency }, inputs);
  }

  onReload(warmUp: () => Promise<void>): void {
    this.#warmUp = warmUp;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#reseating?.catch(() => {});
    await this.#hosting.leaveSeat(this.#seat);
  }

  async #run(request: RunRequest, inputs: NamedTensors): Promise<NamedTensors> {
    const { runtime, crashes, setAsideMs, log } = this.#hosting;
    if (this.#crashes >= crashes && Date.now() - this.#lastCrashAt < setAsideMs) {
      throw new TensorlaneError(
        'unavailable',
        `The model ended ${runtime} ${this.#crashes} times in a row, and is set aside for ${setAsideMs / 1000} s.`,
      );
    }
    if (this.#outage !== undefined) throw this.#outage;
    try {
      if (this.#seat.host.ended) await this.#reseat();
      const { host, id } = this.#seat;
      const answer = await host.request({ action: 'run', model: id, ...request }, inputs);
      this.#crashes = 0;
      for (const warning of answer.warnings ?? []) {
        if (!this.#warned.has(warning)) log.warn(warning);
        this.#warned.add(warning);
      }
      noteGarbage(totalBytes(inputs));
      return answer.outputs;
    } catch (error) {
      if (!(error instanceof HostEnded)) throw error;
      if (error.blame === 'innocent') return this.#run(request, inputs);
      // Suspects run again one at a time, so that the next crash has a single culprit.
      if (error.blame === 'suspect') return this.#run({ ...request, atOnce: 1 }, inputs);
      this.#crashes++;
      this.#lastCrashAt = Date.now();
      const failure = error.asFailure(`Running the model failed: ${runtime}`);
      log.error(failure.message);
      throw failure;
    }
  }

  #reseat(): Promise<void> {
    if (this.#closed) throw new TensorlaneError('unavailable', 'The model has been unloaded.');
    this.#reseating ??= this.#hosting
      .takeSeat()
      .then(
        (seat) => {
          this.#seat = seat;
          void this.#watch(seat);
        },
        (cause: unknown) => {
          if (cause instanceof HostEnded) throw cause;
          const message = `The model did not load again: ${messageOf(cause)}`;
          throw new TensorlaneError('unavailable', message, { cause });
        },
      )
      .finally(() => {
        this.#reseating = undefined;
      });
    return this.#reseating;
  }

  async #watch({ host }: Seat): Promise<void> {
    const { runtime, log, gpu } = this.#hosting;
    const ending = `${runtime} ${await host.closed}`;
    if (this.#closed) return;
    log.warn(`Replacing a process: ${ending}`);
    // On a CPU the next run loads the model. A GPU may be why the process ended, and must be shown to work.
    if (gpu !== undefined) await this.#recover(gpu.health, ending);
  }

  /** The worker is not ready until the model is back on the GPU, or fails for a reason that is its own. */
  async #recover(health: GpuHealth, ending: string): Promise<void> {
    const clearFault = health.noteFault(ending);
    for (let logged = ''; !this.#closed && this.#seat.host.ended; ) {
      try {
        await this.#reseat();
        await this.#warmUp?.();
      } catch (error) {
        if (logged !== messageOf(error) && !this.#closed) this.#hosting.log.error(messageOf(error));
        logged = messageOf(error);
        if (kindOf((error as Error).cause) !== 'device') break;
        this.#outage = error;
        await sleep(RECOVERY_INTERVAL_MS, undefined, { ref: false });
        this.#outage = undefined;
      }
    }
    clearFault();
  }
}
