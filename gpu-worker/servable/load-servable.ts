import { isOnGpu, type Model, withheldNote } from '../backends/backend.ts';
import type { ModelConfig } from '../config/model-config.ts';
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
  if (model.kind === 'generator') {
    const own = promptInterface(name, version, config);
    const { ignored = [] } = model;
    return new Servable({ model, own, directory, probed: new Map(), ignored, metrics });
  }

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
