import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { noteGarbage } from '../../garbage.ts';
import type { Logger } from '../../telemetry/log.ts';
import { type NamedTensors, totalBytes } from '../../tensor/tensor.ts';
import type { LoadedModel } from '../backend.ts';
import { HostEnded, HostProcess, type HostProgram } from './host-process.ts';
import type { ModelFacts, ModelSource } from './messages.ts';

export interface HostLimits {
  /** Models past this many share processes, since each process costs memory and a CUDA context. */
  readonly processes: number;
  /** How long one load or run may take before its process is stopped. */
  readonly hangMs: number;
  /** A model that ends its process this many times in a row is set aside. */
  readonly crashes: number;
  readonly setAsideMs: number;
}

export const HOST_LIMITS: HostLimits = {
  processes: 4,
  hangMs: MODEL_LIMITS.hostedRunSeconds * 1000,
  crashes: 3,
  setAsideMs: 60_000,
};

/** A model, loaded in a process. */
interface Seat {
  readonly host: HostProcess;
  readonly id: number;
  readonly facts: ModelFacts;
}

/**
 * Runs one runtime's models in child processes, so that they neither block nor crash the server.
 * A process starts for a model and ends with its last one. Models whose process died load again on their next run.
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

  async load(program: HostProgram, source: ModelSource, log: Logger): Promise<LoadedModel> {
    let seat = await this.#seat(program, source).catch((error: unknown) => {
      throw error instanceof HostEnded ? this.#failure(error, 'Loading') : error;
    });
    for (const warning of seat.facts.warnings) log.warn(warning);

    let reseating: Promise<void> | undefined;
    let crashes = 0;
    let lastCrashAt = 0;

    const reseat = async (): Promise<void> => {
      seat = await this.#seat(program, source).catch((cause: unknown) => {
        if (cause instanceof HostEnded) throw cause;
        throw new TensorlaneError('unavailable', `The model did not load again: ${messageOf(cause)}`, {
          cause,
        });
      });
    };

    const run = async (
      inputs: NamedTensors,
      outputs: readonly string[],
      atOnce: number,
    ): Promise<NamedTensors> => {
      if (crashes >= this.#limits.crashes && Date.now() - lastCrashAt < this.#limits.setAsideMs) {
        throw new TensorlaneError(
          'unavailable',
          `The model ended ${this.#runtime} ${crashes} times in a row, and is set aside for ${this.#limits.setAsideMs / 1000} s.`,
        );
      }
      try {
        if (seat.host.ended) {
          reseating ??= reseat().finally(() => {
            reseating = undefined;
          });
          await reseating;
        }
        const answer = await seat.host.request({ action: 'run', model: seat.id, outputs, atOnce }, inputs);
        crashes = 0;
        noteGarbage(totalBytes(inputs));
        return answer.outputs;
      } catch (error) {
        if (!(error instanceof HostEnded)) throw error;
        // Suspects run again one at a time, so that the next crash has a single culprit.
        if (error.blame !== 'guilty') return run(inputs, outputs, error.blame === 'suspect' ? 1 : atOnce);
        crashes++;
        lastCrashAt = Date.now();
        const failure = this.#failure(error, 'Running');
        log.error(failure.message);
        throw failure;
      }
    };

    return {
      format: source.format,
      device: seat.facts.device,
      tags: [],
      signatures: seat.facts.signatures,
      concurrency: seat.facts.concurrency,
      run: (_signature, inputs, outputs) => run(inputs, outputs, seat.facts.concurrency),
      close: async () => {
        if (await this.#leave(seat.host)) return;
        await seat.host.request({ action: 'close', model: seat.id }).catch((error: unknown) => {
          if (!(error instanceof HostEnded)) throw error;
        });
      },
    };
  }

  async #seat(program: HostProgram, source: ModelSource): Promise<Seat> {
    const host = this.#join(program);
    const id = ++this.#lastId;
    try {
      const { facts } = await host.request({ action: 'load', model: id, source });
      return { host, id, facts: facts as ModelFacts };
    } catch (error) {
      await this.#leave(host);
      if (error instanceof HostEnded && error.blame === 'innocent') return this.#seat(program, source);
      throw error;
    }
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

  #failure(cause: HostEnded, doing: string): TensorlaneError {
    return new TensorlaneError('internal', `${doing} the model failed: ${this.#runtime} ${cause.message}`, {
      cause,
    });
  }
}
