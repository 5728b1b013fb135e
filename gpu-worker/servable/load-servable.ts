import { quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { isOnGpu, type Model, type TextGenerator, withheldNote } from '../backends/backend.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { stepSettings } from '../config/processing-config.ts';
import type { Metrics } from '../platform/metrics.ts';
import type { ReadModelFile } from './processing/step.ts';
import { createSteps } from './processing/steps.ts';
import { promptInterface } from './prompts.ts';
import { probeModel } from './row-probe.ts';
import { Servable } from './servable.ts';
import { applyTritonConfig } from './triton/apply-config.ts';
import { type WarmUpOptions, warmUp } from './warm-up.ts';

export interface ServableOptions extends WarmUpOptions {
  readonly name: string;
  readonly version: number;
  readonly config: ModelConfig;
  /** Reads a file that the settings name, from the version's folder or from beside it. */
  readonly read: ReadModelFile;
  readonly metrics: Metrics;
}

/** Makes a loaded model ready for calls. If it cannot run, or its settings do not fit it, closes it and rejects. */
export async function loadServable(model: Model, options: ServableOptions): Promise<Servable> {
  const { name, version, directory, config, read, readBeside, log, metrics } = options;
  if (model.kind === 'generator') return loadGenerator(model, options);

  let held: { close(): Promise<void> } = model;
  try {
    const probed = await probeModel(`${name} version ${version}`, model, config, log);
    const unchecked = {
      name,
      version,
      config,
      signatures: model.signatures,
      batched: new Set(probed.keys()),
    };
    const own = await applyTritonConfig(unchecked, model, readBeside, log);
    // An ensemble's steps do their own padding.
    const usesBuckets = !model.isEnsemble && Boolean(config.batching?.buckets ?? isOnGpu(model));
    const steps = await createSteps({ ...own, model, usesBuckets }, { read, log, metrics });
    const withheld = model.withheldOutputs ? [withheldNote(model.withheldOutputs)] : [];
    const ignored = [...withheld, ...(model.ignored ?? []), ...(steps?.ignored ?? [])];
    held = { close: () => model.close().finally(() => steps?.close()) };
    const servable = new Servable({ model, own, directory, probed, steps, ignored, metrics });
    held = servable;
    await warmUp(servable, { model, own, probed, steps, usesBuckets }, options);
    return servable;
  } catch (error) {
    await held.close();
    throw error;
  }
}

/** A generator has been warmed up by its backend, and has no steps around it. */
async function loadGenerator(model: TextGenerator, options: ServableOptions): Promise<Servable> {
  const { name, version, directory, config, log, metrics } = options;
  try {
    if ('functions' in model) {
      throw new TensorlaneError(
        'unsupported',
        'A text generator cannot have the preprocess or postprocess of a model.py. Remove the file, or give it a predict.',
      );
    }
    const { maxQueuedCalls, maxQueueMs, ...batching } = config.batching ?? {};
    const given = { ...stepSettings(config), precision: config.precision, parameters: config.parameters };
    const unused = Object.keys(given).filter((key) => Reflect.get(given, key) !== undefined);
    if (Object.keys(batching).length > 0) unused.push('batching, but for max_queued_calls and max_queue_ms');
    const note = `These settings do nothing for a text generator: ${quoteAll(unused)}.`;
    const ignored = [...(model.ignored ?? []), ...(unused.length > 0 ? [note] : [])];
    for (const each of ignored) log.warn(`${name} version ${version}: ${each}`);
    const own = promptInterface(name, version, config);
    return new Servable({ model, own, directory, probed: new Map(), ignored, metrics });
  } catch (error) {
    await model.close();
    throw error;
  }
}
