/** What the files of a sentence-transformers model say about the steps before and after its transformer. */
import { posix } from 'node:path';
import * as z from 'zod';
import { POOLINGS, type Pooling } from '../../config/processing-config.ts';
import { readOwnSettings } from './model-files.ts';
import type { ReadModelFile } from './step.ts';

export interface SentenceSettings {
  readonly maxLength?: number;
  readonly lowercase?: boolean;
  /** The default prompt, which goes before every text. */
  readonly prompt?: string;
  /** Several give one vector each, end to end. */
  readonly poolings?: readonly Pooling[];
  readonly poolsPrompt: boolean;
  readonly normalize?: boolean;
  /** How many of an embedding's values are kept. */
  readonly dimensions?: number;
  /** The modules that compute more than Tensorlane does, such as `Dense`. */
  readonly otherModules: readonly string[];
  /** The pooling's file, if `modules.json` names one that is not there. */
  readonly missingPoolingFile?: string;
}

/** The library's name for each pooling, and the flag that older releases wrote for it. */
const POOLING_NAMES: Readonly<Record<Pooling, readonly [mode: string, flag: string]>> = {
  cls: ['cls', 'pooling_mode_cls_token'],
  max: ['max', 'pooling_mode_max_tokens'],
  mean: ['mean', 'pooling_mode_mean_tokens'],
  mean_sqrt_len: ['mean_sqrt_len_tokens', 'pooling_mode_mean_sqrt_len_tokens'],
  weighted_mean: ['weightedmean', 'pooling_mode_weightedmean_tokens'],
  last: ['lasttoken', 'pooling_mode_lasttoken'],
};
const KNOWN_MODULES = ['Transformer', 'Pooling', 'Normalize', 'Dropout'];

const modulesFile = z.array(z.object({ type: z.string(), path: z.string() }));
const transformerFile = z.object({
  max_seq_length: z.int().positive().nullish(),
  do_lower_case: z.boolean().nullish(),
});
const mode = z.enum(POOLINGS.map((pooling) => POOLING_NAMES[pooling][0]));
const poolingFile = z.looseObject({
  pooling_mode: z.union([mode, z.array(mode).min(1)]).nullish(),
  include_prompt: z.boolean().optional(),
});
const modelFile = z.object({
  prompts: z.record(z.string(), z.string().nullable()).nullish(),
  default_prompt_name: z.string().nullish(),
  truncate_dim: z.int().positive().nullish(),
});

/** Any of the files may be missing, and all are for a model from another library. */
export async function readSentenceSettings(read: ReadModelFile): Promise<SentenceSettings> {
  const modules = (await readOwnSettings(read, 'modules.json', modulesFile))?.map(({ type, path }) => ({
    name: type.slice(type.lastIndexOf('.') + 1),
    path,
  }));
  const folderOf = (wanted: string): string | undefined => modules?.find(({ name }) => name === wanted)?.path;
  const transformerPath = posix.join(folderOf('Transformer') ?? '', 'sentence_bert_config.json');
  const poolingPath = posix.join(folderOf('Pooling') ?? '1_Pooling', 'config.json');
  const [transformer, pooling, model] = await Promise.all([
    readOwnSettings(read, transformerPath, transformerFile),
    readOwnSettings(read, poolingPath, poolingFile),
    readOwnSettings(read, 'config_sentence_transformers.json', modelFile),
  ]);
  return {
    maxLength: transformer?.max_seq_length ?? undefined,
    lowercase: transformer?.do_lower_case || undefined,
    prompt: model?.prompts?.[model.default_prompt_name ?? ''] ?? undefined,
    poolings: pooling && poolingsOf(pooling),
    poolsPrompt: pooling?.include_prompt ?? true,
    normalize: modules && folderOf('Normalize') !== undefined,
    dimensions: model?.truncate_dim ?? undefined,
    otherModules: modules?.map(({ name }) => name).filter((name) => !KNOWN_MODULES.includes(name)) ?? [],
    missingPoolingFile: folderOf('Pooling') !== undefined && !pooling ? poolingPath : undefined,
  };
}

function poolingsOf(file: z.infer<typeof poolingFile>): Pooling[] {
  const named = (wanted: string): Pooling[] => POOLINGS.filter((each) => POOLING_NAMES[each][0] === wanted);
  const poolings = file.pooling_mode
    ? [file.pooling_mode].flat().flatMap(named)
    : POOLINGS.filter((each) => file[POOLING_NAMES[each][1]]);
  return poolings.length > 0 ? poolings : ['mean'];
}
