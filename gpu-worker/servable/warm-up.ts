import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import type { TensorModel } from '../backends/backend.ts';
import type { BatchingConfig } from '../config/model-config.ts';
import type { Logger } from '../platform/log.ts';
import { releaseOutputs } from '../tensor/output-memory.ts';
import { sampleInputs } from '../tensor/sample.ts';
import type { Signature } from '../tensor/signature.ts';
import { joinRows, sliceInputs, type Tensor, totalBytes } from '../tensor/tensor.ts';
import { planBuckets } from './batch-sizes.ts';
import type { BatchedSignature, Caller, ModelInterface, Task } from './call.ts';
import { runExample } from './example.ts';
import { misfit } from './processing/step.ts';
import type { Steps } from './processing/steps.ts';
import type { Servable } from './servable.ts';
import { replayTfServingRecords } from './tf-serving/warm-up.ts';
import type { ReadBeside } from './triton/apply-config.ts';
import { runTritonSamples } from './triton/warm-up.ts';

/** A slow model gets no bucket that could take longer than this, unless its settings ask for it. */
const LONGEST_RUN_MS = 5_000;
/** A `max_batch_size` above this is often meant as no limit at all. */
const MAX_TRUSTED_ROWS = 256;
/** Shapes of call that a load keeps. Each is warmed up at every bucket. */
const MAX_KEPT_CALLS = 16;

/** What the load has made of a model by the time that it is warmed up. */
interface Loaded {
  readonly model: TensorModel;
  readonly own: ModelInterface;
  readonly usesBuckets: boolean;
  readonly probed: ReadonlyMap<string, BatchedSignature>;
  readonly steps: Steps | undefined;
}

export interface WarmUpOptions {
  /** The version's files on this machine. */
  readonly directory: string;
  readonly readBeside: ReadBeside;
  readonly log: Logger;
  /** May fail the load. It is given a call of each shape that the model has answered. */
  readonly check?: (model: TensorModel, calls: readonly Task[]) => Promise<void>;
  /** For a copy that is loaded only for `check`, and so needs no buckets. */
  readonly isTemporary?: boolean;
}

/** A call whose shape will come again. Its first row stands for them all. */
type Example = Task & { readonly key: string };

interface WarmedBuckets {
  /** In rising order. */
  readonly buckets: readonly number[];
  /** For each example's key, the largest bucket that it ran at. */
  readonly largest: ReadonlyMap<string, number>;
  /** Why a larger one was given up, if one was. */
  readonly failure: string | undefined;
}

/** Runs all that a version should have run before its first request, in order. A warm-up that fails, fails the load. */
export async function warmUp(servable: Servable, loaded: Loaded, options: WarmUpOptions): Promise<void> {
  const { model, own, steps, usesBuckets } = loaded;
  const { directory, readBeside, log, check, isTemporary } = options;
  const infer: Caller['infer'] = (call) => servable.infer({ ...call, uncounted: true });
  // The requests that a version brings hold what its graph takes, whatever steps have since been put around it.
  const bare: Caller = { servable: own, infer };
  const calls = new Map<unknown, Task>();
  servable.onAnswered = (task) => {
    if (calls.size < MAX_KEPT_CALLS) calls.set(task.key ?? task, task);
  };

  await replayTfServingRecords(bare, directory, log);
  await runTritonSamples(bare, readBeside);
  if (steps !== undefined) await runStepSamples(steps, infer);
  await runExample({ servable, infer });
  servable.onAnswered = undefined;
  await check?.(model, [...calls.values()]);
  if (usesBuckets && !isTemporary) await prepareBuckets(servable, [...calls.values()], loaded, log);
}

/** Many shapes show only in a run, and settings that do not fit should fail the load, not every request. */
async function runStepSamples({ signature, before }: Steps, infer: Caller['infer']): Promise<void> {
  if (signature.statefulOp !== undefined || signature.runsUserCode) return;
  for (const sample of before?.samples ?? [undefined]) {
    const inputs = new Map<string, Tensor>(sampleInputs(signature, 1));
    for (const { name } of before?.inputs ?? [])
      inputs.set(name, { dtype: 'string', shape: [1], data: [sample as Uint8Array] });
    try {
      await infer({ signature, inputs, priority: 'background' });
    } catch (cause) {
      if (['precondition', 'device', 'busy'].includes(kindOf(cause))) throw cause;
      // Where some inputs were guessed, the guess may be what the model refused.
      if (before?.inputs.length !== signature.inputs.length) continue;
      throw misfit(`the model refused a sample ${before.takes}: ${messageOf(cause)}`, { cause });
    }
  }
}

/** Gives each batched signature its buckets, at the shapes of the calls made to it, or else of a made-up one. */
async function prepareBuckets(
  { checker, rowLimits }: Servable,
  calls: readonly Task[],
  { model, own, probed }: Loaded,
  log: Logger,
): Promise<void> {
  const warmed: [example: Example, rows: number][] = [];
  for (const [name, { fixedRows, sample }] of probed) {
    const signature = model.signatures.get(name) as Signature;
    // A task's backend makes its own tensors, whose shapes no number of rows would fix.
    if (fixedRows !== undefined || signature.runsUserCode || signature.task !== undefined) continue;
    const isExample = (task: Task): task is Example => task.signature.name === name && task.key !== undefined;
    const madeUp = (): Task => checker.toTask({}, signature, sampleInputs(signature, 1, sample));
    const examples = (calls.some(isExample) ? calls : [madeUp()]).filter(isExample);
    if (examples.length === 0) continue;

    const found = await warmBuckets(model, examples, own.config.batching ?? {});
    for (const example of examples) {
      const sizes = found.buckets.filter((size) => size <= (found.largest.get(example.key) ?? 0));
      for (const size of sizes.reverse()) warmed.push([example, size]);
    }
    checker.buckets.set(name, found.buckets);
    for (const [key, rows] of found.largest) rowLimits.noteWarmed(key, rows);
    const subject = `${own.name} version ${own.version}: signature ${quote(name)}`;
    log.info(`${subject} is warmed up for batches of ${found.buckets.join(', ')}`);
    if (found.failure !== undefined)
      log.warn(`${subject} has smaller batches than it might. ${found.failure}`);
  }
  // A model that has been loaded into a new process needs the same runs again.
  model.onReload?.(async () => {
    for (const [example, rows] of warmed) await runAtOnce(model, example, rows, 1);
  });
}

/**
 * Chooses the buckets of one signature, and runs each example at each. The largest goes first: the memory that it
 * takes serves the rest, and if it does not fit, that is known before any caller meets it.
 */
async function warmBuckets(
  model: TensorModel,
  examples: readonly Example[],
  batching: BatchingConfig,
): Promise<WarmedBuckets> {
  const limits: number[] = [];
  for (const example of examples) limits.push(await limitOf(model, example, batching));
  const planned = planBuckets(batching, Math.max(...limits), model.copiesPerBucket ? 4 : 2);

  const largest = new Map<string, number>();
  let failure: string | undefined;
  for (const [index, example] of examples.entries()) {
    for (const size of planned.filter((each) => each <= (limits[index] as number)).reverse()) {
      const isLargest = !largest.has(example.key);
      try {
        // As many of the largest as there will be at once, so that the memory which they need is measured.
        await runAtOnce(model, example, size, isLargest ? (batching.concurrency ?? model.concurrency) : 1);
        if (isLargest) largest.set(example.key, size);
      } catch (cause) {
        const failed = `A run of ${size} rows failed: ${messageOf(cause)}`;
        if (!['busy', 'invalid', 'unsupported'].includes(kindOf(cause)) || size === planned[0]) {
          const message = `Signature ${quote(example.signature.name)} could not be warmed up. ${failed}`;
          throw new TensorlaneError(kindOf(cause), message, { cause });
        }
        largest.delete(example.key);
        failure = failed;
      }
    }
  }
  const top = Math.max(...largest.values());
  return { buckets: planned.filter((size) => size <= top), largest, failure };
}

/** The most rows like the example's to warm up. */
async function limitOf(model: TensorModel, example: Example, batching: BatchingConfig): Promise<number> {
  const rowBytes = totalBytes(sliceInputs(example.inputs, 0, 1));
  const limit = Math.min(example.maxRows, Math.max(1, Math.floor(LIMITS.requestBytes / rowBytes)));
  const trusted = Array.isArray(batching.buckets)
    ? limit
    : Math.min(batching.maxBatchSize ?? 1, MAX_TRUSTED_ROWS);
  if (limit <= trusted) return limit;
  // The first run plans, and the second shows the time. Time grows no faster than rows do.
  await runAtOnce(model, example, 1, 1);
  const start = performance.now();
  await runAtOnce(model, example, 1, 1);
  return Math.max(trusted, Math.min(limit, Math.floor(LONGEST_RUN_MS / (performance.now() - start))));
}

async function runAtOnce(model: TensorModel, example: Example, rows: number, runs: number): Promise<void> {
  const inputs = joinRows([sliceInputs(example.inputs, 0, 1)], rows - 1);
  const outcomes = await Promise.allSettled(
    Array.from({ length: runs }, () => model.run(example.signature, inputs, example.outputs, rows)),
  );
  for (const outcome of outcomes) {
    if (outcome.status === 'rejected') throw outcome.reason;
    releaseOutputs(outcome.value);
  }
}
