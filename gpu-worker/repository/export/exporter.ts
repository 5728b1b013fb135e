/** What it takes to export one family of models to ONNX. The comparison, the cache and the fallback are shared. */
import { readFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { packagePath } from '../../../contracts/installation.ts';
import type { Candidate } from '../../backends/backend.ts';
import { OFFLINE } from '../../backends/python/hugging-face/hugging-face-backend.ts';
import type { ModelConfig } from '../../config/model-config.ts';
import type { ProcessingConfig } from '../../config/processing-config.ts';
import type { PythonEnvironment } from '../../platform/python/environment.ts';
import { run } from '../../platform/python/tools.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';

export const MODEL_FILE = 'model.onnx';

/** A version's folder on this machine, with its settings and what a load would make of it. */
export interface Original {
  readonly directory: string;
  readonly config: ModelConfig;
  readonly candidate: Candidate;
}

export interface Exporter {
  /** Whether the model is of a kind that it exports. It starts no Python. */
  takes(original: Original): Promise<boolean>;
  /** Why this one is not to be tried, in a sentence, if that is known before any Python is fetched. */
  obstacle?(original: Original): string | undefined;
  /** Writes `model.onnx`, and whatever else a worker loads, into `job.target`. */
  convert(job: ExportJob): Promise<Converted>;
}

export interface ExportJob extends Original {
  readonly target: string;
  /** An empty folder for files that are not kept. */
  readonly scratch: string;
  /** Calls `convert(request)` in a module of `tensorlane_host/to_onnx/`, in the environment that would serve the model. */
  python<Result>(module: string, request: object): Promise<Result>;
}

export interface Converted {
  /** What a worker does before and after the graph. */
  readonly steps?: ProcessingConfig;
  /** The inputs of the calls that the export and the original must answer alike. */
  readonly trials: readonly NamedTensors[];
  /** Settings for both during the trials, so that an answer shows more than its best part. */
  readonly trialSteps?: ProcessingConfig;
  /** How far any number in an answer may be from the original's. */
  readonly tolerance: number;
}

/** The model cannot be exported, and another try would end the same way. The message is a whole sentence. */
export class NotExportable extends Error {}

export async function runInPython<Result>(
  { python, env }: PythonEnvironment,
  scratch: string,
  module: string,
  request: object,
): Promise<Result> {
  const file = join(scratch, `${module}.json`);
  await run(python, ['-B', '-m', 'tensorlane_host.to_onnx', module, JSON.stringify(request), file], {
    cwd: scratch,
    env: {
      ...process.env,
      ...env,
      PYTHONPATH: [packagePath('dist/python'), env.PYTHONPATH ?? process.env.PYTHONPATH]
        .filter(Boolean)
        .join(delimiter),
      PYTHONUTF8: '1',
      CUDA_VISIBLE_DEVICES: '',
      ...OFFLINE,
      ORT_DISABLE_TELEMETRY: '1',
    },
  });
  const outcome: { result: Result } | { reason: string } = JSON.parse(await readFile(file, 'utf8'));
  if ('reason' in outcome) throw new NotExportable(outcome.reason);
  return outcome.result;
}
