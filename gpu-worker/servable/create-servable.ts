import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import { isOnGpu, type TensorModel, withheldNote } from '../backends/backend.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { inRuntime } from '../platform/activity.ts';
import type { Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import { sampleInputs } from '../tensor/sample.ts';
import type { Signature } from '../tensor/signature.ts';
import { type NamedTensors, totalBytes } from '../tensor/tensor.ts';
import { RowLimits } from './batch-sizes.ts';
import { Batcher } from './batcher.ts';
import { CallRecorder } from './call-recorder.ts';
import { checkInputs, checkOutputs, checkRanges, describeMisfit, rangesOf } from './check-call.ts';
import { defaultSignature } from './choose-signature.ts';
import { examineModel } from './examine.ts';
import { rowLayout } from './row-layout.ts';
import type { BatchedSignature } from './row-probe.ts';
import type { Task } from './runner.ts';
import type { InferenceCall, Servable } from './servable.ts';
import { type Example, type WarmedBuckets, warmAgain, warmBuckets } from './warm-up.ts';

const DEFAULT_MAX_BATCH_SIZE = 256;
/** Past this, joining and splitting cost more than a larger run saves. */
const DEFAULT_MAX_BATCH_BYTES = 32 * 2 ** 20;
/** On a CPU, a run of over a second gains no speed from more rows, and takes memory for each. */
const CPU_LATENCY_TARGET_MS = 2000;
/** Shapes of call that a load keeps. Each is warmed up at every bucket. */
const MAX_LOAD_CALLS = 16;

export interface ServableParts extends Pick<Servable, 'name' | 'version' | 'directory'> {
  readonly config: ModelConfig;
  readonly model: TensorModel;
  readonly log: Logger;
  readonly metrics: Metrics;
}

/** Tries a loaded model out and puts a batcher before it. If the model cannot run, closes it and rejects. */
export async function createServable(parts: ServableParts): Promise<Servable> {
  const { name, version, model, config, log } = parts;
  try {
    return assemble(parts, await examineModel(`${name} version ${version}`, model, config, log));
  } catch (error) {
    await model.close();
    throw error;
  }
}

function assemble(parts: ServableParts, batched: ReadonlyMap<string, BatchedSignature>): Servable {
  const { name, version, directory, config, model, metrics, log } = parts;
  const { batching = {} } = config;
  // An ensemble computes nothing itself, and is `busy` when a step's queue is full.
  const computes = model.format !== 'ensemble';
  const usesBuckets = computes && Boolean(batching.buckets ?? isOnGpu(model));
  const limits = computes ? new RowLimits() : undefined;
  const statedMaxRows = Array.isArray(batching.buckets)
    ? Math.min(Math.max(...batching.buckets), batching.maxBatchSize ?? Infinity)
    : batching.maxBatchSize;
  const id = `${name}/${version}`;
  const recorder = new CallRecorder(metrics, name);
  const { statistics } = recorder;
  const batcher = new Batcher({
    concurrency: batching.concurrency ?? model.concurrency,
    sharesRuns: computes && isOnGpu(model),
    preferredSizes: batching.preferredSizes,
    limits,
    maxDelayMs: batching.maxDelayMs ?? 0,
    maxQueuedCalls: batching.maxQueuedCalls ?? LIMITS.queuedCalls,
    maxQueueMs: batching.maxQueueMs ?? LIMITS.queueSeconds * 1000,
    latencyTargetMs: batching.latencyTargetMs ?? (model.device === 'CPU' ? CPU_LATENCY_TARGET_MS : undefined),
    run: (signature, inputs, outputs, bucket) =>
      inRuntime(id, () => model.run(signature, inputs, outputs, bucket)),
    onStart: (task, waitedMs) => recorder.started(task.live, waitedMs),
    onRun: (rows, calls, elapsedMs) => recorder.ran(rows, calls, elapsedMs),
  });
  const usualOutputs = usualOutputsOf(model, config);
  const ranges = rangesOf([...model.signatures.values()], config);
  const warmed = new Map<string, WarmedBuckets>();
  /** By key. Once the load has ended, no more are kept. */
  let loadCalls: Map<unknown, Task> | undefined = new Map();
  const cleanUps: (() => unknown)[] = [];
  let closing: Promise<void> | undefined;
  let onIdle: (() => void) | undefined;

  function toTask(call: InferenceCall): Task {
    const { signature, signal } = call;
    if (closing) throw new TensorlaneError('unavailable', `${name} version ${version} has been unloaded.`);
    const inputs = checkInputs(signature, call.inputs);
    const chosen = call.outputs?.length ? checkOutputs(signature, call.outputs) : undefined;
    const outputs = chosen ?? usualOutputs.get(signature.name) ?? signature.outputs.map((spec) => spec.name);
    const bytes = totalBytes(inputs);
    const { outputRowBytes: outputBytes, fixedRows } = batched.get(signature.name) ?? {};
    const layout = outputBytes === undefined ? undefined : rowLayout(signature, inputs);
    const rows = layout?.rows ?? inputs.values().next().value?.shape[0] ?? 1;
    const rowsThatFit = Math.floor(DEFAULT_MAX_BATCH_BYTES / (bytes / rows + (outputBytes ?? 0)));
    return {
      signature,
      inputs,
      outputs,
      rows,
      bytes,
      key: layout && `${layout.key} ${signature.name}${chosen ? JSON.stringify(chosen) : ''}`,
      maxRows:
        fixedRows ??
        statedMaxRows ??
        Math.max(1, Math.min(DEFAULT_MAX_BATCH_SIZE, rowsThatFit, call.usefulRows ?? Infinity)),
      buckets: layout && (fixedRows === undefined ? warmed.get(signature.name)?.buckets : [fixedRows]),
      isFixed: fixedRows !== undefined,
      live: call.priority !== 'background',
      signal,
    };
  }

  async function infer(call: InferenceCall): Promise<NamedTensors> {
    const start = performance.now();
    let task: Task | undefined;
    statistics.pending++;
    try {
      task = toTask(call);
      const inputRanges = ranges.get(task.signature.name);
      if (inputRanges !== undefined) checkRanges(inputRanges, task.inputs);
      const outputs = await batcher.submit(task);
      if (loadCalls !== undefined && loadCalls.size < MAX_LOAD_CALLS) loadCalls.set(task.key ?? task, task);
      if (!call.uncounted) recorder.succeeded(task.live, task.rows, performance.now() - start);
      return outputs;
    } catch (cause) {
      if (!call.uncounted) recorder.failed(call.priority !== 'background', cause, performance.now() - start);
      const refused = kindOf(cause) === 'invalid' || kindOf(cause) === 'unsupported';
      const misfit =
        refused && task && describeMisfit(task.signature, task.inputs, `${name} version ${version}`);
      throw misfit
        ? new TensorlaneError('invalid', `${misfit} The graph said: ${messageOf(cause)}`, { cause })
        : cause;
    } finally {
      if (--statistics.pending === 0) onIdle?.();
    }
  }

  /** The calls that the load made to a signature, or else a made-up one. */
  function examplesOf(signature: Signature, { sample }: BatchedSignature, calls: readonly Task[]): Example[] {
    const own = calls.filter((task) => task.signature.name === signature.name && task.key !== undefined);
    const tasks = own.length > 0 ? own : [toTask({ signature, inputs: sampleInputs(signature, 1, sample) })];
    return tasks.filter((task): task is Task & Example => task.key !== undefined);
  }

  async function warmUp(): Promise<void> {
    const calls = [...(loadCalls?.values() ?? [])];
    const again: (() => Promise<void>)[] = [];
    loadCalls = undefined;
    for (const [signatureName, facts] of usesBuckets ? batched : []) {
      if (facts.fixedRows !== undefined) continue;
      const examples = examplesOf(model.signatures.get(signatureName) as Signature, facts, calls);
      if (examples.length === 0) continue;
      const found = await warmBuckets(model, examples, batching);
      warmed.set(signatureName, found);
      for (const [key, rows] of found.largest) limits?.noteWarmed(key, rows);
      again.push(() => warmAgain(model, examples, found));
      const subject = `${name} version ${version}: signature ${quote(signatureName)}`;
      log.info(`${subject} is warmed up for batches of ${found.buckets.join(', ')}`);
      if (found.shortfall !== undefined)
        log.warn(`${subject} has smaller batches than it might. ${found.shortfall}`);
    }
    model.onReload?.(async () => {
      for (const warm of again) await warm();
    });
  }

  return {
    name,
    version,
    directory,
    config,
    model,
    signatures: model.signatures,
    batched: new Set(batched.keys()),
    usesBuckets,
    ignored: model.withheldOutputs ? [withheldNote(model.withheldOutputs)] : [],
    statistics,
    infer,
    checkRoom: () => batcher.checkRoom(true),
    countRefusal: (error) => recorder.failed(true, error, 0),
    loadCalls: () => [...(loadCalls?.values() ?? [])],
    warmUp,
    onClose: (cleanUp) => void cleanUps.push(cleanUp),
    close: () => {
      closing ??= new Promise<void>((resolve) => {
        onIdle = resolve;
        if (statistics.pending === 0) resolve();
      })
        .then(() => model.close())
        .finally(async () => {
          for (const cleanUp of cleanUps) await cleanUp();
        });
      return closing;
    },
  };
}

/** For each signature, the outputs of a call that names none. The config's choice holds for the default one. */
function usualOutputsOf(
  { signatures }: TensorModel,
  config: ModelConfig,
): ReadonlyMap<string, readonly string[]> {
  const usual = defaultSignature({ signatures, config });
  return new Map(
    [...signatures.values()].map((signature) => [
      signature.name,
      signature === usual && config.outputs?.length
        ? checkOutputs(signature, config.outputs)
        : signature.outputs.map((spec) => spec.name),
    ]),
  );
}
