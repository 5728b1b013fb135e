import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import type { LoadedModel } from '../backends/backend.ts';
import type { ModelConfig } from '../models/config/model-config.ts';
import { inRuntime } from '../supervision/activity.ts';
import type { Logger } from '../telemetry/log.ts';
import type { Metrics } from '../telemetry/metrics.ts';
import { type NamedTensors, totalBytes } from '../tensor/tensor.ts';
import { Batcher, type Task } from './batcher.ts';
import { CallRecorder } from './call-recorder.ts';
import { checkInputs, checkOutputs, describeMisfit } from './check-call.ts';
import { defaultSignature } from './choose-signature.ts';
import { examineModel } from './examine.ts';
import { rowLayout } from './row-layout.ts';
import type { InferenceCall, Servable } from './servable.ts';

const DEFAULT_MAX_BATCH_SIZE = 256;
/** Past this, joining and splitting cost more than a larger run saves. */
const DEFAULT_MAX_BATCH_BYTES = 32 * 2 ** 20;
/** On a CPU, a run of over a second gains no speed from more rows, and takes memory for each. */
const CPU_LATENCY_TARGET_MS = 2000;

export interface ServableParts extends Pick<Servable, 'name' | 'version' | 'directory'> {
  readonly config: ModelConfig;
  readonly model: LoadedModel;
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

function assemble(parts: ServableParts, outputRowBytes: ReadonlyMap<string, number>): Servable {
  const { name, version, directory, config, model, metrics } = parts;
  const { batching = {} } = config;
  const id = `${name}/${version}`;
  const recorder = new CallRecorder(metrics, name);
  const { statistics } = recorder;
  const batcher = new Batcher({
    concurrency: batching.concurrency ?? model.concurrency,
    maxDelayMs: batching.maxDelayMs ?? 0,
    maxQueuedCalls: batching.maxQueuedCalls ?? LIMITS.queuedCalls,
    maxQueueMs: batching.maxQueueMs ?? LIMITS.queueSeconds * 1000,
    latencyTargetMs: batching.latencyTargetMs ?? (model.device === 'CPU' ? CPU_LATENCY_TARGET_MS : undefined),
    run: (signature, inputs, outputs) => inRuntime(id, () => model.run(signature, inputs, outputs)),
    onStart: (task, waitedMs) => recorder.started(task.live, waitedMs),
    onRun: (rows, calls, elapsedMs) => recorder.ran(rows, calls, elapsedMs),
  });
  const usualOutputs = usualOutputsOf(model, config);
  let closing: Promise<void> | undefined;
  let onIdle: (() => void) | undefined;

  function toTask(call: InferenceCall): Task {
    const { signature, abandoned } = call;
    if (closing) throw new TensorlaneError('unavailable', `${name} version ${version} has been unloaded.`);
    const inputs = checkInputs(signature, call.inputs);
    const chosen = call.outputs?.length ? checkOutputs(signature, call.outputs) : undefined;
    const outputs = chosen ?? usualOutputs.get(signature.name) ?? signature.outputs.map((spec) => spec.name);
    const bytes = totalBytes(inputs);
    const outputBytes = outputRowBytes.get(signature.name);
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
        batching.maxBatchSize ??
        Math.max(1, Math.min(DEFAULT_MAX_BATCH_SIZE, rowsThatFit, call.usefulRows ?? Infinity)),
      live: call.priority !== 'background',
      abandoned,
    };
  }

  async function infer(call: InferenceCall): Promise<NamedTensors> {
    const start = performance.now();
    let task: Task | undefined;
    statistics.pending++;
    try {
      task = toTask(call);
      const outputs = await batcher.submit(task);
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

  return {
    name,
    version,
    directory,
    config,
    model,
    signatures: model.signatures,
    batched: new Set(outputRowBytes.keys()),
    statistics,
    infer,
    checkRoom: () => batcher.checkRoom(true),
    countRefusal: (error) => recorder.failed(true, error, 0),
    close: () => {
      closing ??= new Promise<void>((resolve) => {
        onIdle = resolve;
        if (statistics.pending === 0) resolve();
      }).then(() => model.close());
      return closing;
    },
  };
}

/** For each signature, the outputs of a call that names none. The config's choice holds for the default one. */
function usualOutputsOf(
  { signatures }: LoadedModel,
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
