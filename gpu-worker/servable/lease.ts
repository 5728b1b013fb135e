import type { GenerationEvent, GenerationRequest } from '../backends/backend.ts';
import { releaseOutputs } from '../tensor/output-memory.ts';
import type { NamedTensors } from '../tensor/tensor.ts';
import type { InferenceCall } from './call.ts';
import type { Servable } from './servable.ts';

/** What the repository attaches to a lease. */
export interface LeaseHooks {
  /** Called once, with the error that ended the lease, if one did. */
  readonly onRelease: (error?: unknown) => void;
  /** Lets a rollout watch a call. It gives the answer of `run`, and may go on reading it after the release. */
  readonly watch?: (call: InferenceCall, run: () => Promise<NamedTensors>) => Promise<NamedTensors>;
  /** For a canary, asked before `onRelease`: a lease on the stable version, if the failed request should go there. */
  readonly fallBack?: (error: unknown) => Lease | undefined;
}

/** A reply whose transport says when its last byte has left, or never will. */
export interface Reply {
  readonly onSent?: () => void;
}

/**
 * One request's hold on a version. Until `release`, the version stays loaded, the request keeps its place in the
 * queue, and the outputs that it was given stay in memory.
 */
export class Lease {
  private hasPlace = false;
  private reachedModel = false;
  /** Why a stream broke off after its reply had begun. */
  private streamError: unknown;
  private stopStreams: (() => void)[] | undefined;
  private readonly answers: NamedTensors[] = [];
  private released = false;

  constructor(
    readonly servable: Servable,
    /** Aborts when the caller stops waiting. */
    readonly signal: AbortSignal | undefined,
    private readonly hooks: LeaseHooks,
  ) {}

  /**
   * Admits a live request, and has `work` decode it, call the model and make a new reply. The lease lasts until that
   * has been sent. If a canary fails, `work` runs again on the stable version, so it must send nothing itself.
   */
  async answer<R extends Reply>(work: (lease: Lease) => Promise<R>): Promise<R> {
    try {
      this.servable.admit();
      this.hasPlace = true;
      // Not `reply.onSent = () => ...`: V8 makes such a function old at once, and it would keep the outputs alive.
      return Object.assign(await work(this), { onSent: () => this.release(this.streamError) });
    } catch (error) {
      // The servable counts the calls that reach it, and the stable version counts what a canary refuses.
      if (!this.reachedModel && this.hooks.fallBack === undefined)
        this.servable.statistics.recordFailure(true, error, 0);
      return this.fallBack(error).answer(work);
    }
  }

  /** Runs `work` that needs no place in the queue, and releases the lease. It falls back as `answer` does. */
  async use<T>(work: (lease: Lease) => Promise<T> | T): Promise<T> {
    try {
      const result = await work(this);
      this.release();
      return result;
    } catch (error) {
      return this.fallBack(error).use(work);
    }
  }

  /** The outputs are good until `release`. */
  async infer(request: InferenceCall): Promise<NamedTensors> {
    const { servable, hooks } = this;
    // Copying a call costs as much as checking it, so one that has its signal is used as it is.
    const call = request.signal ? request : { signal: this.signal, ...request };
    this.reachedModel = true;
    const outputs = await (hooks.watch
      ? hooks.watch(call, () => servable.infer(call))
      : servable.infer(call));
    this.answers.push(outputs);
    return outputs;
  }

  /** The text is made until it ends, the caller leaves, or the lease is released. One lease may have several streams. */
  generate(request: GenerationRequest): AsyncGenerator<GenerationEvent> {
    const released = new AbortController();
    const signal = this.signal ? AbortSignal.any([this.signal, released.signal]) : released.signal;
    const events = this.notingError(this.servable.generate(request, signal));
    this.reachedModel = true;
    this.stopStreams ??= [];
    this.stopStreams.push(() => {
      released.abort();
      // The transport may drop a reply without reading its body to the end.
      events.return(undefined).catch(() => {});
    });
    return events;
  }

  release(error?: unknown): void {
    if (this.released) return;
    this.released = true;
    for (const stop of this.stopStreams ?? []) stop();
    if (this.hasPlace) this.servable.leave();
    for (const outputs of this.answers) releaseOutputs(outputs);
    this.hooks.onRelease(error);
  }

  private async *notingError(events: AsyncIterable<GenerationEvent>): AsyncGenerator<GenerationEvent> {
    try {
      yield* events;
    } catch (error) {
      this.streamError = error;
      throw error;
    }
  }

  /** Ends this lease, and gives one on the stable version if it was on a canary. Otherwise it throws the error. */
  private fallBack(error: unknown): Lease {
    const stable = this.hooks.fallBack?.(error);
    this.release(error);
    if (stable === undefined) throw error;
    return stable;
  }
}
