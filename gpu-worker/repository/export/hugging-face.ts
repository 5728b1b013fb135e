/** Exports Hugging Face encoders and image models. The Python side is `tensorlane_host/to_onnx/hugging_face.py`. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { formatBytes } from '../../../contracts/errors.ts';
import type { Task } from '../../../contracts/tasks.ts';
import { readTask } from '../../backends/python/hugging-face/repository.ts';
import { type ProcessingConfig, stepSettings } from '../../config/processing-config.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { Converted, Exporter, ExportJob, Original } from './exporter.ts';
import { stepsFromFiles } from './own-steps.ts';
import { textTrials } from './trial-texts.ts';

/**
 * How far an export's numbers may be from the original's, for each task that is exported. Images have more room, since
 * PyTorch and Pillow round a few of a resized image's pixels to different levels.
 */
const TOLERANCES: Readonly<Record<string, number>> = {
  'feature-extraction': 1e-4,
  'text-ranking': 1e-3,
  'text-classification': 1e-3,
  'token-classification': 1e-3,
  'image-classification': 0.01,
  'object-detection': 0.01,
};

/** An export holds the weights about four times over in memory. This admits XLM-RoBERTa large. */
const MAX_WEIGHT_BYTES = 2.5e9;
const ALL_CLASSES = 100_000;

interface Written {
  readonly steps: ProcessingConfig;
  /** The paths of the trial images, for a model that takes images. */
  readonly images?: readonly string[];
}

export const huggingFaceExporter: Exporter = {
  takes: async (original) =>
    original.candidate.backend === 'huggingface' && Object.hasOwn(TOLERANCES, await taskIn(original)),
  obstacle,
  convert,
};

function taskIn({ directory, candidate, config }: Original): Promise<Task> {
  return readTask(join(directory, candidate.path), config);
}

function obstacle({ config, candidate }: Original): string | undefined {
  if (config.parameters) return 'Its model.yaml sets parameters, which only its library can follow.';
  const bytes = candidate.files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  if (bytes <= MAX_WEIGHT_BYTES) return undefined;
  return `It has ${formatBytes(bytes)}, and the limit for an export is ${formatBytes(MAX_WEIGHT_BYTES)}.`;
}

async function convert(job: ExportJob): Promise<Converted> {
  const { directory, target, scratch, config, candidate } = job;
  const task = await taskIn(job);
  const path = join(directory, candidate.path);
  // The owner's steps are left out, since a worker lays them over the model's own.
  const source = { path, directory: path, task, runCode: config.load?.runCode, onGpu: false };
  // The weights inside a fused layer are out of the reach of the rewrites to fp16 and to int8.
  const fuse = config.precision !== 'fp16' && config.quantize === undefined;
  const request = { source, target, scratch, fuse, maxLength: config.text?.max_length };
  const written = await job.python<Written>('hugging_face', request);
  const steps = stepSettings(written.steps, await stepsFromFiles(task, target));
  const { text, classes, boxes } = stepSettings(config, steps);
  return {
    steps,
    trials: written.images ? await imageTrials(written.images) : textTrials(text ?? {}),
    trialSteps: {
      classes: classes ? { top: ALL_CLASSES } : undefined,
      boxes: boxes ? { threshold: 0 } : undefined,
    },
    tolerance: TOLERANCES[task] as number,
  };
}

/** One image alone, and the others in one call. */
async function imageTrials(paths: readonly string[]): Promise<NamedTensors[]> {
  const files = await Promise.all(paths.map((path) => readFile(path)));
  return [files.slice(0, 1), files.slice(1)].map(
    (data) => new Map([['image', { dtype: 'string', shape: [data.length], data }]]),
  );
}
