import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import {
  type GenerationEvent,
  type GenerationRequest,
  isOnGpu,
  type Model,
  type TensorModel,
} from '../backends/backend.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { inRuntime } from '../platform/activity.ts';
import type { Metrics } from '../platform/metrics.ts';
import type { Timeline } from '../platform/trace.ts';
import { sampleInputs } from '../tensor/sample.ts';
import type { Signature } from '../tensor/signature.ts';
import { mapTensors, type NamedTensors } from '../tensor/tensor.ts';
import { RowLimits } from './batch-sizes.ts';
import { Batcher } from './batcher.ts';
import {
  type BatchedSignature,
  CallChecker,
  describeMisfit,
  type InferenceCall,
  type ModelInterface,
  rowsOf,
  type Task,
} from './call.ts';
import type { Capture } from './capture.ts';
import { cutsTexts, runNotingCuts } from './cut-texts.ts';
import type { Piece } from './processing/step.ts';
import type { Steps } from './processing/steps.ts';
import { answerPrompts } from './prompts.ts';
import { Statistics } from './statistics.ts';
import { TokenMeter } from './token-meter.ts';

/** On a CPU, a run of over a second gains no speed from more rows, and takes memory for each. */
const CPU_LATENCY_TARGET_MS = 2000;
/** A generator's places come free only as whole answers end, so its requests may wait longer than others. */
const GENERATOR_WAIT_MS = 60_000;

export interface ServableParts {
  readonly model: Model;
  /** The model as its runtime has it, with no steps around it. */
  readonly own: ModelInterface;
  /** The version's files on this machine. */
  readonly directory: string;
  /** What the row probe found out about the signatures that may be batched. */
  readonly probed: ReadonlyMap<string, BatchedSignature>;
  readonly steps?: Steps;
  readonly ignored: readonly string[];
  readonly metrics: Metrics;
}

/**
 * One version of one model, ready for calls. Every protocol, job and command ends here.
 *
 * A request is admitted before it is decoded. Each of its calls then goes through `infer`, which prepares images or
 * text, checks the tensors, joins them with other calls, runs the model, and finishes the outputs. A text generator
 * joins sequences in its own engine. It streams through `generate`, and gives whole answers through `infer`.
 */
export class Servable implements ModelInterface {
  readonly name: string;
  readonly version: number;
  readonly config: ModelConfig;
  readonly signatures: ReadonlyMap<string, Signature>;
  readonly batched: ReadonlySet<string>;
  readonly model: Model;
  readonly directory: string;
  /** For its status: what the model's files hold or ask for that its answers do not follow, with the remedy. */
  readonly ignored: readonly string[];
  readonly statistics: Statistics;
  readonly checker: CallChecker;
  /** The largest runs that fit in memory. */
  readonly rowLimits: RowLimits = new RowLimits();
  /** Told of each call that the model has answered. A load sets it, to learn which shapes to warm up. */
  onAnswered: ((task: Task) => void) | undefined;
  /** The repository sets it as the model's settings change, which loads no version again. */
  capture: Capture | undefined;

  private readonly batcher: Batcher | undefined;
  private readonly tokenMeter: TokenMeter | undefined;
  /** Requests that have been admitted, and whose replies have not left. */
  private places = 0;
  private readonly cleanUps: (() => unknown)[] = [];
  private closing: Promise<void> | undefined;
  private onIdle: (() => void) | undefined;

  constructor(private readonly parts: ServableParts) {
    const { model, own, steps } = parts;
    const offered = steps?.offered ?? own;
    this.name = own.name;
    this.version = own.version;
    this.config = offered.config;
    this.signatures = offered.signatures;
    this.batched = offered.batched;
    this.model = model;
    this.directory = parts.directory;
    this.ignored = parts.ignored;
    this.statistics = new Statistics(parts.metrics, own.name);
    this.checker = new CallChecker(own, parts.probed);
    this.batcher = model.kind === 'tensor' ? this.createBatcher(model) : undefined;
    this.tokenMeter = model.kind === 'generator' ? new TokenMeter(parts.metrics, own.name) : undefined;
  }

  /** Takes a place in the queue for a request, until `leave`. Throws `busy` if there is none. */
  admit(): void {
    const { model, places } = this;
    if (model.kind === 'tensor') this.batcher?.checkRoomForRequest(places);
    else if (places >= model.maxSequences + (this.config.batching?.maxQueuedCalls ?? LIMITS.queuedCalls)) {
      throw new TensorlaneError(
        'busy',
        `The model has ${places} requests and takes no more. Try again shortly.`,
      );
    } else model.checkWait?.(this.generatorWaitMs);
    this.places++;
  }

  leave(): void {
    this.places--;
  }

  /** A call that fails, fails alone. Large outputs can be freed early: see `tensor/output-memory.ts`. */
  async infer(call: InferenceCall): Promise<NamedTensors> {
    const { statistics } = this;
    const { steps } = this.parts;
    const live = call.priority !== 'background';
    const start = performance.now();
    statistics.pending++;
    try {
      this.checkOpen();
      const outputs = await (steps?.applyTo(call) ? this.runInSteps(call, steps) : this.runWhole(call));
      if (!call.uncounted) statistics.recordSuccess(live, rowsOf(call), performance.now() - start);
      return markJson(call.signature, outputs);
    } catch (error) {
      if (!call.uncounted) statistics.recordFailure(live, error, performance.now() - start);
      throw error;
    } finally {
      if (--statistics.pending === 0) this.onIdle?.();
    }
  }

  /** Gives the text as it is made. The work stops when `signal` aborts, or when the reader stops. */
  async *generate(
    request: GenerationRequest,
    signal: AbortSignal,
    timeline?: Timeline,
  ): AsyncGenerator<GenerationEvent> {
    const { statistics } = this;
    const live = request.priority !== 'background';
    const start = performance.now();
    let failure: unknown = callerLeft();
    statistics.pending++;
    try {
      this.checkOpen();
      for await (const event of this.write(timeline, request, signal)) {
        if (event.type === 'end') failure = undefined;
        yield event;
      }
    } catch (error) {
      failure = error;
      throw error;
    } finally {
      const elapsedMs = performance.now() - start;
      if (!request.uncounted && failure === undefined) statistics.recordSuccess(live, 1, elapsedMs);
      else if (!request.uncounted) statistics.recordFailure(live, failure, elapsedMs);
      if (--statistics.pending === 0) this.onIdle?.();
    }
  }

  /** Has `close` also run this, once the model is freed. */
  onClose(cleanUp: () => unknown): void {
    this.cleanUps.push(cleanUp);
  }

  /** Lets accepted calls finish, then frees the model. */
  close(): Promise<void> {
    this.closing ??= this.free();
    return this.closing;
  }

  private get generatorWaitMs(): number {
    return this.config.batching?.maxQueueMs ?? GENERATOR_WAIT_MS;
  }

  private get title(): string {
    return `${this.name} version ${this.version}`;
  }

  /** Prepares the call in pieces, so that a large one stays small, and runs and finishes each. */
  private runInSteps(call: InferenceCall, steps: Steps): Promise<NamedTensors> {
    const wanted = steps.wantedBy(call);
    const runPiece = async (piece: Omit<Piece, 'rows'>): Promise<NamedTensors> => {
      const { inputs, usefulRows } = piece;
      const computed = await this.run({ ...call, inputs, usefulRows, outputs: wanted.computed });
      return steps.finish(computed, piece, wanted);
    };
    return steps.prepare(call, runPiece);
  }

  /** Runs a call that the server prepares nothing for. */
  private runWhole(call: InferenceCall): Promise<NamedTensors> {
    if (!cutsTexts(call)) return this.run(call);
    return runNotingCuts(call, (noted) => this.run(noted), this, this.parts.metrics);
  }

  /** Checks tensors that are ready for the model, and has the batcher run them. */
  private async run(call: InferenceCall): Promise<NamedTensors> {
    const { model } = this;
    const { timeline } = call;
    const task = this.checker.check(call, this.parts.steps?.ownSignatureOf(call) ?? call.signature);
    if (model.kind === 'generator')
      return answerPrompts(task, model, this.config, this.write.bind(this, timeline));
    timeline?.enter('queue');
    try {
      const outputs = await (this.batcher as Batcher).submit(task);
      timeline?.enter('finish');
      this.onAnswered?.(task);
      return outputs;
    } catch (cause) {
      const refused = kindOf(cause) === 'invalid' || kindOf(cause) === 'unsupported';
      const misfit = refused && describeMisfit(task, this.title);
      if (!misfit) throw cause;
      throw new TensorlaneError('invalid', `${misfit} The graph said: ${messageOf(cause)}`, { cause });
    }
  }

  /** Has the generator write one sequence, which ends in an `end` event or else in an error. */
  private async *write(
    timeline: Timeline | undefined,
    request: GenerationRequest,
    signal: AbortSignal,
  ): AsyncGenerator<GenerationEvent> {
    const { model, tokenMeter } = this;
    if (model.kind !== 'generator' || tokenMeter === undefined)
      throw new TensorlaneError(
        'unsupported',
        `${this.title} does not generate text. Call predict or infer.`,
      );
    // A request that has begun is not refused for the wait of its further sequences.
    const maxWaitMs = request.uncounted ? undefined : this.generatorWaitMs;
    const onStart = timeline && ((): void => timeline.enter('run'));
    timeline?.enter('queue');
    const events = model.generate({ ...request, maxWaitMs, onStart }, signal);
    let hasEnded = false;
    try {
      for await (const event of tokenMeter.measure(events, request.priority !== 'background')) {
        hasEnded = event.type === 'end';
        if (hasEnded) timeline?.enter('finish');
        yield event;
      }
    } catch (error) {
      throw signal.aborted ? callerLeft() : error;
    }
    // Text that merely stops must not pass for the whole.
    if (!hasEnded) throw new TensorlaneError('internal', `${this.title} broke off its text.`);
  }

  private createBatcher(model: TensorModel): Batcher {
    const { statistics } = this;
    const { own, probed } = this.parts;
    const { batching = {} } = own.config;
    const id = `${this.name}/${this.version}`;
    // An ensemble computes nothing itself, and is `busy` when a step's queue is full.
    const computes = !model.isEnsemble;
    return new Batcher({
      get concurrency(): number {
        return batching.concurrency ?? model.concurrency + (model.runsAhead?.(probed.size > 0) ?? 0);
      },
      sharesRuns: computes && isOnGpu(model),
      preferredSizes: batching.preferredSizes,
      limits: computes ? this.rowLimits : undefined,
      maxDelayMs: batching.maxDelayMs ?? 0,
      maxQueuedCalls: batching.maxQueuedCalls ?? LIMITS.queuedCalls,
      maxQueueMs: batching.maxQueueMs ?? LIMITS.queueSeconds * 1000,
      latencyTargetMs: batching.latencyTargetMs ?? (isOnGpu(model) ? undefined : CPU_LATENCY_TARGET_MS),
      run: (signature, inputs, outputs, bucket, details) =>
        inRuntime(id, () => model.run(signature, inputs, outputs, bucket, details)),
      knownGoodInputs: (signature) => sampleInputs(signature, 1, probed.get(signature.name)?.sample),
      onStart(task, waitedMs): void {
        statistics.recordStart(task.live, waitedMs);
        model.noteWait?.(waitedMs);
        task.timeline?.enter('run');
      },
      onRun: (rows, calls, elapsedMs) => statistics.recordRun(rows, calls, elapsedMs),
    });
  }

  private checkOpen(): void {
    if (this.closing) throw new TensorlaneError('unavailable', `${this.title} has been unloaded.`);
  }

  private async free(): Promise<void> {
    if (this.statistics.pending > 0) {
      await new Promise<void>((resolve) => {
        this.onIdle = resolve;
      });
    }
    try {
      await this.model.close();
    } finally {
      await this.parts.steps?.close();
      for (const cleanUp of this.cleanUps) await cleanUp();
    }
  }
}

function callerLeft(): TensorlaneError {
  return new TensorlaneError('cancelled', 'The caller left before the text ended.');
}

/** Writers see no signature, so an output that holds JSON has to say so itself. */
function markJson({ outputs: specs }: Signature, outputs: NamedTensors): NamedTensors {
  if (!specs.some(({ holds }) => holds)) return outputs;
  return mapTensors(outputs, (tensor, name) =>
    tensor.dtype === 'string'
      ? { ...tensor, holds: specs.find((spec) => spec.name === name)?.holds }
      : tensor,
  );
}
