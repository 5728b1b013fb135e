/** How a model's texts are tokenized, cut and padded: from `model.yaml`, or else from the model's own files. */
import * as z from 'zod';
import { kindOf, messageOf } from '../../../contracts/errors.ts';
import { MAX_TEXT_TOKENS, type TextStep } from '../../config/processing-config.ts';
import { readModelJson, readOwnSettings } from './model-files.ts';
import type { SentenceSettings } from './sentence-transformers.ts';
import { misfit, type StepContext, type Vocabulary } from './step.ts';
import type { Truncation } from './tokens.ts';

const DEFAULT_MAX_LENGTH = 512;
const STRATEGIES = {
  LongestFirst: 'longest_first',
  OnlyFirst: 'only_first',
  OnlySecond: 'only_second',
} as const;
/** These number their positions from 2, so they take two tokens fewer than `max_position_embeddings`. */
const OFFSET_POSITIONS = /roberta|camembert|mpnet|longformer|data2vec-text|^xmod$|^luke$|^ibert$|^esm$/;

export interface Filler {
  readonly id: number;
  readonly type: number;
  readonly side: NonNullable<TextStep['padding_side']>;
}

export interface TextConfig {
  readonly path: string;
  /** The tokenizer, with its own truncation and padding off. */
  readonly json: string;
  readonly truncation: Truncation;
  readonly filler: Filler;
  readonly prompt: string;
  readonly vocabulary: Omit<Vocabulary, 'decode'>;
}

/** The parts of `tokenizer.json` that matter outside the library, which checks the rest. */
interface TokenizerFile {
  readonly model?: {
    readonly vocab?: Record<string, number> | readonly (readonly [string, number])[];
    readonly unk_id?: number | null;
    readonly unk_token?: string | null;
    readonly continuing_subword_prefix?: string | null;
  };
  readonly added_tokens?: readonly { readonly id: number; readonly content: string }[];
  readonly normalizer?: { readonly type: string } | null;
  readonly pre_tokenizer?: { readonly type: string } | null;
  readonly truncation?: { max_length: number; direction?: string; strategy: keyof typeof STRATEGIES } | null;
  readonly padding?: { pad_id: number; pad_type_id: number; direction: string } | null;
}

const side = z.enum(['left', 'right']).nullish();
const flag = z.boolean().nullish();
const token = z.union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)]);
const tokensFile = z.object({ pad_token: token.nullish() });
const tokenizerConfigFile = tokensFile.extend({
  model_max_length: z.number().nullish(),
  padding_side: side,
  truncation_side: side,
  do_lower_case: flag,
  strip_accents: flag,
  tokenize_chinese_chars: flag,
  add_prefix_space: flag,
});
const modelConfigFile = z.object({
  model_type: z.string().optional(),
  max_position_embeddings: z.int().nullish(),
  n_positions: z.int().nullish(),
  pad_token_id: z.int().nullish(),
});

type TokenizerConfig = z.infer<typeof tokenizerConfigFile>;
type ModelConfigFile = z.infer<typeof modelConfigFile>;

/** Where the files disagree, the one that `transformers` obeys wins. `fixedLength` is the only one that the model takes. */
export async function readTextConfig(
  settings: TextStep,
  sentence: SentenceSettings,
  fixedLength: number | undefined,
  { read, log }: StepContext,
): Promise<TextConfig> {
  const path = settings.tokenizer ?? 'tokenizer.json';
  const beside = (name: string): string => path.replace(/[^/]*$/, name);
  const file: TokenizerFile = Object(await readModelJson(read, 'text.tokenizer', path));
  const [config = {}, tokens, model = {}] = await Promise.all([
    readOwnSettings(read, beside('tokenizer_config.json'), tokenizerConfigFile),
    readOwnSettings(read, beside('special_tokens_map.json'), tokensFile),
    // A file with so common a name may be another program's.
    readOwnSettings(read, beside('config.json'), modelConfigFile).catch((error: unknown): undefined => {
      if (kindOf(error) !== 'precondition' && kindOf(error) !== 'invalid') throw error;
      log.warn(`A file is passed over: ${messageOf(error)}`);
    }),
  ]);

  if (fixedLength !== undefined && (settings.max_length ?? 0) > fixedLength)
    throw misfit(`text.max_length is ${settings.max_length}, but the model takes ${fixedLength} tokens.`);
  const maxLength = Math.min(
    settings.max_length ?? sentence.maxLength ?? fixedLength ?? statedLength(file, config, model),
    fixedLength ?? MAX_TEXT_TOKENS,
  );
  const strategy = settings.truncation ?? STRATEGIES[file.truncation?.strategy ?? 'LongestFirst'];
  const truncation: Truncation = {
    maxLength,
    side: settings.truncation_side ?? config.truncation_side ?? sideOf(file.truncation),
    strategy: settings.pair ? strategy : 'longest_first',
  };

  const padId = idOf(file, config.pad_token ?? tokens?.pad_token) ?? file.padding?.pad_id;
  const modelPadId = (model.pad_token_id ?? -1) >= 0 ? model.pad_token_id : undefined;
  const filler: Filler = {
    id: padId ?? modelPadId ?? idOf(file, '[PAD]') ?? idOf(file, '<pad>') ?? 0,
    type: file.padding?.pad_type_id ?? 0,
    side: settings.padding_side ?? config.padding_side ?? sideOf(file.padding),
  };

  const json = JSON.stringify({
    ...file,
    normalizer: normalizerOf(file, config, settings.lowercase ?? sentence.lowercase),
    pre_tokenizer: overridden(file.pre_tokenizer, 'ByteLevel', { add_prefix_space: config.add_prefix_space }),
    truncation: null,
    padding: null,
  });
  const vocabulary = {
    unknownId: file.model?.unk_id ?? idOf(file, file.model?.unk_token),
    marksSubwords: Boolean(file.model?.continuing_subword_prefix),
  };
  return { path, json, truncation, filler, vocabulary, prompt: settings.prompt ?? sentence.prompt ?? '' };
}

/** The limit in `tokenizer.json` is whatever its last user asked for before it was saved, so it comes last. */
function statedLength(file: TokenizerFile, config: TokenizerConfig, model: ModelConfigFile): number {
  const offset = OFFSET_POSITIONS.test(model.model_type ?? '') ? 2 : 0;
  const positions = (model.max_position_embeddings ?? model.n_positions ?? 0) - offset;
  // Transformers writes 1e30 or -1 for "no limit".
  const limits = [config.model_max_length ?? 0, positions].filter(
    (size) => Number.isSafeInteger(size) && size > 0,
  );
  return limits.length > 0 ? Math.min(...limits) : (file.truncation?.max_length ?? DEFAULT_MAX_LENGTH);
}

function sideOf(section: { readonly direction?: string } | null | undefined): 'left' | 'right' {
  return section?.direction === 'Left' ? 'left' : 'right';
}

function idOf({ added_tokens, model }: TokenizerFile, token: string | null | undefined): number | undefined {
  if (!token) return undefined;
  const vocab = model?.vocab ?? {};
  const id = Array.isArray(vocab)
    ? vocab.findIndex(([piece]) => piece === token)
    : (vocab as Record<string, number>)[token];
  return added_tokens?.find(({ content }) => content === token)?.id ?? (id === -1 ? undefined : id);
}

/** `lowercase` adds a step before the tokenizer's own, as sentence-transformers' `do_lower_case` does. */
function normalizerOf({ normalizer }: TokenizerFile, config: TokenizerConfig, lowercase?: boolean): unknown {
  const own = overridden(normalizer, 'BertNormalizer', {
    lowercase: config.do_lower_case,
    strip_accents: config.strip_accents,
    handle_chinese_chars: config.tokenize_chinese_chars,
  });
  return lowercase ? { type: 'Sequence', normalizers: [{ type: 'Lowercase' }, ...(own ? [own] : [])] } : own;
}

/** A step of the tokenizer, with the values that `tokenizer_config.json` has for a step of this type. */
function overridden(step: TokenizerFile['normalizer'], type: string, values: object): typeof step {
  const stated = Object.entries(values).filter(([, value]) => typeof value === 'boolean');
  return step?.type === type ? { ...step, ...Object.fromEntries(stated) } : step;
}
