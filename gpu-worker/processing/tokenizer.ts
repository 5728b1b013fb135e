import type { Tokenizer } from '@huggingface/tokenizers';
import { messageOf, quote } from '../../contracts/errors.ts';
import { readModelJson } from './model-files.ts';
import type { TextStep } from './settings.ts';
import { misfit, type ReadModelFile } from './step.ts';

const KEY = 'text.tokenizer';
const DEFAULT_MAX_LENGTH = 512;
/** How far a text is read for each token wanted. Only one endless word or gap needs more, and stalls the event loop. */
const MAX_CHARACTERS_PER_TOKEN = 128;

/** The parts of `tokenizer.json` that the library leaves to its caller. */
interface TokenizerFile {
  readonly model?: object;
  readonly normalizer?: unknown;
  readonly truncation?: { readonly max_length: number; readonly direction?: string } | null;
  readonly padding?: { readonly pad_id: number } | null;
}

interface TokenizerConfigFile {
  readonly model_max_length?: number;
  readonly pad_token?: string | { readonly content: string } | null;
}

export interface Encoding {
  readonly ids: readonly number[];
  /** Which text of a pair each token is from. */
  readonly types: readonly number[];
}

export interface TextEncoder {
  readonly maxLength: number;
  readonly padId: number;
  encode(text: string, pair?: string): Encoding;
}

/** Reads a Hugging Face tokenizer. `fixedLength` is for a model that takes one length only. */
export async function readTokenizer(
  read: ReadModelFile,
  settings: TextStep,
  fixedLength?: number,
): Promise<TextEncoder> {
  const path = settings.tokenizer ?? 'tokenizer.json';
  const configPath = path.replace(/[^/]*$/, 'tokenizer_config.json');
  const file: TokenizerFile = Object(await readModelJson(read, KEY, path));
  const config: TokenizerConfigFile = Object(
    (await read(configPath)) && (await readModelJson(read, KEY, configPath)),
  );
  const tokenizer = await createTokenizer(file, path);
  // The library has made its own tables of these, and would keep them too: megabytes for each model.
  Object.assign(file.model ?? {}, { vocab: undefined, merges: undefined });

  // Transformers writes 1e30 for "no limit".
  const modelLimit = Number.isSafeInteger(config.model_max_length) ? config.model_max_length : undefined;
  const maxLength =
    settings.max_length ?? fixedLength ?? file.truncation?.max_length ?? modelLimit ?? DEFAULT_MAX_LENGTH;
  if (fixedLength !== undefined && maxLength > fixedLength) {
    throw misfit(`text.max_length is ${maxLength}, but the model takes ${fixedLength} tokens.`);
  }

  const idOf = (token: string): number | undefined => tokenizer.token_to_id(token);
  const padToken = typeof config.pad_token === 'string' ? config.pad_token : config.pad_token?.content;
  const padId = file.padding?.pad_id ?? idOf(padToken ?? '[PAD]') ?? idOf('<pad>') ?? 0;
  const frame = (first: string[], second: string[] | null): { tokens: string[]; token_type_ids?: number[] } =>
    tokenizer.post_processor?.(first, second, true) ?? { tokens: [...first, ...(second ?? [])] };
  const room = maxLength - frame([], settings.pair ? [] : null).tokens.length;
  const keepsEnd = file.truncation?.direction === 'Left';
  const cut = (tokens: string[], count: number): string[] =>
    keepsEnd ? tokens.slice(tokens.length - count) : tokens.slice(0, count);

  const mend = menderFor(file);
  const reach = maxLength * MAX_CHARACTERS_PER_TOKEN;
  const readable = (text: string): string => mend(keepsEnd ? text.slice(-reach) : text.slice(0, reach));

  function encode(text: string, pair?: string): Encoding {
    // Which of two long texts is the longer decides where they are cut, so neither stops early.
    const stopsEarly = pair === undefined && !keepsEnd;
    const first = stopsEarly
      ? tokenizeStart(tokenizer, readable(text), room)
      : tokenizer.tokenize(readable(text));
    const second = pair === undefined ? null : tokenizer.tokenize(readable(pair));
    const [firstCount, secondCount] = shareRoom(first.length, second?.length ?? 0, room);
    const { tokens, token_type_ids } = frame(cut(first, firstCount), second && cut(second, secondCount));
    const ids = tokens.map((token) => idOf(token) ?? tokenizer.model?.unk_token_id ?? 0);
    return { ids, types: token_type_ids ?? [] };
  }
  return { maxLength, padId, encode };
}

async function createTokenizer(file: TokenizerFile, path: string): Promise<Tokenizer> {
  const library = await import('@huggingface/tokenizers');
  try {
    // With no config, it does what the Rust tokenizer does with the same file, and no more.
    return new library.Tokenizer(file, {});
  } catch (cause) {
    throw misfit(`${KEY}: ${quote(path)} is not a tokenizer that can be read (${messageOf(cause)}).`, {
      cause,
    });
  }
}

/** Evens out two ways in which the library differs from the Rust tokenizer that models are trained with. */
function menderFor({ normalizer }: TokenizerFile): (text: string) => string {
  const settings = JSON.stringify(normalizer ?? null);
  const lowers = /"lowercase":true|"type":"Lowercase"/.test(settings);
  const splitsChinese = settings.includes('"handle_chinese_chars":true');
  return (text) => {
    // JavaScript lowers a word's last sigma to "ς", and the library misses ideographs past U+FFFF.
    const lowered = lowers ? text.replaceAll('Σ', 'σ') : text;
    return splitsChinese
      ? lowered.replace(
          /[\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu,
          ' $& ',
        )
      : lowered;
  };
}

/** At least the first `count` tokens, without the cost of a long text's rest. */
function tokenizeStart(tokenizer: Tokenizer, text: string, count: number): string[] {
  for (let characters = count * 8 + 64; ; characters *= 4) {
    const tokens = tokenizer.tokenize(text.slice(0, characters));
    if (characters >= text.length) return tokens;
    // The cut may have split a word, which changes the last few tokens.
    if (tokens.length > count + 128) return tokens;
  }
}

/** How many tokens each text of a pair keeps: Hugging Face's "longest first". */
function shareRoom(first: number, second: number, room: number): [number, number] {
  if (first + second <= room) return [first, second];
  const shorter = Math.min(first, second, Math.floor(room / 2));
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter];
}
