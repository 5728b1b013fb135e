/** The steps that a Hugging Face model's own files ask for, around its ONNX graph. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import type { Task } from '../../../contracts/tasks.ts';
import type { ExportRecord } from '../../config/model-config.ts';
import type { ClassesStep, ImageStep, ProcessingConfig } from '../../config/processing-config.ts';
import { readOwnSettings } from '../../servable/processing/model-files.ts';
import type { ReadModelFile } from '../../servable/processing/step.ts';
import { localStore } from '../stores/local-store.ts';
import { NotExportable } from './exporter.ts';

/** By Pillow's number for each. */
const FILTERS = ['nearest', 'lanczos', 'bilinear', 'bicubic'] as const;
/** From this size up, ConvNeXt's processor stretches an image and does not crop it. */
const CONVNEXT_STRETCH_SIZE = 384;
/** The image processors that do what their settings say and no more. Any other is trusted only after a comparison. */
const PLAIN_PROCESSOR =
  /^(ViT|DeiT|Beit|Bit|CLIP|Siglip|ConvNext|MobileNetV\d)(ImageProcessor|FeatureExtractor)/;

const modelFile = z.object({
  id2label: z.record(z.string(), z.unknown()).nullish(),
  problem_type: z.string().nullish(),
  sbert_ce_default_activation_function: z.string().nullish(),
  sentence_transformers: z.object({ activation_fn: z.string().nullish() }).nullish(),
});

const side = z.int().positive().nullish();
const size = z.object({ height: side, width: side, shortest_edge: side, longest_edge: side });
const perChannel = z.union([z.array(z.number()), z.number().transform((value) => [value])]);
const flag = z.boolean().nullish();

const timmConfig = z.object({
  input_size: z.tuple([z.int(), z.int(), z.int()]),
  interpolation: z.enum(FILTERS),
  mean: perChannel,
  std: perChannel,
  crop_pct: z.number(),
  crop_mode: z.string(),
});

const processorFile = z.object({
  image_processor_type: z.string().nullish(),
  feature_extractor_type: z.string().nullish(),
  data_config: timmConfig.optional(),
  // Older files have one number, whose meaning depends on the processor's class.
  size: size.nullish().catch(undefined),
  crop_size: size.nullish().catch(undefined),
  crop_pct: z.number().nullish(),
  resample: z.int().nullish(),
  rescale_factor: z.number().nullish(),
  image_mean: perChannel.nullish(),
  image_std: perChannel.nullish(),
  do_resize: flag,
  do_center_crop: flag,
  do_rescale: flag,
  do_normalize: flag,
  do_flip_channel_order: flag,
});

type ModelFile = z.infer<typeof modelFile>;
type ProcessorFile = z.infer<typeof processorFile>;

/** Lengths, pooling and the like are not among them, since the steps read those from the files themselves. */
export async function stepsFromFiles(
  task: Task | undefined,
  directory: string,
): Promise<ProcessingConfig | undefined> {
  const model = (await readOwnSettings(readerOf(directory), 'config.json', modelFile)) ?? {};
  const image = async (): Promise<ImageStep> => imageStep(await readProcessor(directory));
  switch (task) {
    case 'feature-extraction':
      return { text: {}, embedding: {} };
    case 'text-ranking': {
      const named = model.sentence_transformers?.activation_fn ?? model.sbert_ce_default_activation_function;
      return {
        text: { pair: true },
        score: { activation: named?.endsWith('Identity') ? 'none' : 'sigmoid' },
      };
    }
    case 'text-classification':
      return { text: { pair: 'optional' }, classes: classesStep(model) };
    case 'token-classification':
      return { text: {}, entities: {} };
    case 'image-classification':
      return { image: await image(), classes: classesStep(model) };
    case 'object-detection':
      return { image: await image(), boxes: {} };
    default:
      return undefined;
  }
}

/** For a repository that brings only a graph. With no original to compare with, it gets only steps that are certain. */
export async function recordForOwnGraph(task: Task | undefined, directory: string): Promise<ExportRecord> {
  const has = (name: string): boolean => existsSync(join(directory, name));
  const steps = await stepsFromFiles(task, directory).catch(() => undefined);
  const processor = steps?.image ? await readProcessor(directory) : {};
  const isPlain = PLAIN_PROCESSOR.test(
    processor.image_processor_type ?? processor.feature_extractor_type ?? '',
  );
  if (!steps || !(steps.text ? has('tokenizer.json') : isPlain)) {
    return {
      note: 'Its own ONNX graph serves it, and takes tensors. Steps in model.yaml can make it take text or images.',
    };
  }
  const served = `Its own ONNX graph serves it for ${task}, with no original to compare with.`;
  const guess =
    'Its files do not say how it pools, so it gets the mean, at length 1. If its model card says otherwise, set embedding.pooling.';
  return { note: steps.embedding && !has('modules.json') ? `${served} ${guess}` : served, steps };
}

function readerOf(directory: string): ReadModelFile {
  return (path) => localStore.read(join(directory, path));
}

async function readProcessor(directory: string): Promise<ProcessorFile> {
  return (await readOwnSettings(readerOf(directory), 'preprocessor_config.json', processorFile)) ?? {};
}

/** The activation is the one that transformers' pipelines choose. */
function classesStep({ id2label, problem_type: problem }: ModelFile): ClassesStep {
  const isIndependent = problem === 'multi_label_classification' || Object.keys(id2label ?? {}).length === 1;
  const activation = problem === 'regression' ? 'none' : isIndependent ? 'sigmoid' : 'softmax';
  return { names: id2label ? 'config.json' : ['LABEL_0', 'LABEL_1'], best: true, activation };
}

function imageStep(file: ProcessorFile): ImageStep {
  if (file.data_config) return timmStep(file.data_config);
  const [interpolation, fitting] = [FILTERS[file.resample ?? -1], file.do_resize && fittingOf(file)];
  if (!interpolation || !fitting) throw unknownResize();
  const white = file.do_rescale === false ? 255 : 255 * (file.rescale_factor ?? 1 / 255);
  return {
    ...fitting,
    interpolation,
    layout: 'chw',
    range: [0, white],
    ...(file.do_flip_channel_order && { color: 'bgr' }),
    ...(file.do_normalize && { mean: file.image_mean ?? undefined, std: file.image_std ?? undefined }),
  };
}

function fittingOf({ size, crop_size, crop_pct, do_center_crop }: ProcessorFile): ImageStep | undefined {
  const { height, width, shortest_edge: short, longest_edge: longest } = size ?? {};
  const crop = do_center_crop ? crop_size : undefined;
  const cropped = (kept: number, fraction: number): ImageStep => ({
    size: [kept, kept],
    resize: 'crop',
    crop_fraction: fraction,
    crop_rounding: 'transformers',
  });
  if (height && width)
    return !crop || (crop.height === height && crop.width === width) ? { size: [height, width] } : undefined;
  if (!short) return undefined;
  if (longest) return crop ? undefined : { sides: [short, longest] };
  if (crop_pct) return short < CONVNEXT_STRETCH_SIZE ? cropped(short, crop_pct) : { size: [short, short] };
  if (!crop?.height || crop.height !== crop.width || crop.height > short) return undefined;
  // The step divides by the fraction and rounds down, which must not lose a pixel.
  const isExact = Math.floor(crop.height / (crop.height / short)) === short;
  return cropped(crop.height, crop.height / (isExact ? short : short + 0.5));
}

function timmStep({ input_size, crop_mode, crop_pct, ...same }: z.infer<typeof timmConfig>): ImageStep {
  const [, height, width] = input_size;
  const step: ImageStep = { size: [height, width], layout: 'chw', ...same };
  if (crop_mode === 'center' && crop_pct <= 1) return { ...step, resize: 'crop', crop_fraction: crop_pct };
  if (crop_mode === 'squash' && crop_pct === 1) return step;
  throw unknownResize();
}

function unknownResize(): NotExportable {
  return new NotExportable('Its image processor resizes in a way that the image step cannot copy.');
}
