/** Turns callers' texts into rows of tokens: it checks them, adds prompts, and cuts long ones into windows if asked to. */
import { isUtf8 } from 'node:buffer';
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { TextStep } from '../../config/processing-config.ts';
import type { Columns } from './step.ts';
import type { TextConfig } from './text-config.ts';
import type { TextRow, Tokenizer } from './tokenizer.ts';
import { type Encoding, FRAME_WIDTH, PLACE_SIZE, type TokenRow } from './tokens.ts';

/** Windows share a quarter of their tokens with the next, and at most this many. The Python host's do the same. */
const MAX_OVERLAP_TOKENS = 128;
const NOTHING = new Uint8Array();

interface Prompt {
  readonly bytes: Buffer;
  readonly tokens: number;
}

export interface TextEncoder {
  /** The inputs that callers must send. */
  readonly required: readonly string[];
  readonly optional: readonly string[];
  /** Encodes the instances from `start` up to `end`. `columns` has the required inputs and then the optional ones. */
  encode(columns: Columns, start: number, end: number): Promise<TokenRow[]>;
  /** Encodes one text, which stands for both of a pair. */
  encodeSample(text: Uint8Array): Promise<Encoding>;
}

/** With `inWindows`, the tokenizer must cut nothing and give the tokens' places. */
export async function textEncoder(
  tokenizer: Tokenizer,
  config: TextConfig,
  { pair, prompts: named = {} }: TextStep,
  inWindows: boolean,
): Promise<TextEncoder> {
  const required = pair === true ? ['text', 'text_pair'] : ['text'];
  const promptNames = Object.keys(named);
  const optional = [
    ...(pair === 'optional' ? ['text_pair'] : []),
    ...(promptNames.length > 0 ? ['prompt_name'] : []),
  ];
  const prompts = new Map<string, Prompt>();
  for (const [name, text] of Object.entries({ ...named, '': config.prompt }))
    prompts.set(name, { bytes: Buffer.from(text), tokens: await countPromptTokens(tokenizer, text) });

  const prompted = (texts: TextRow, { bytes }: Prompt): TextRow =>
    bytes.length === 0 ? texts : texts.with(0, Buffer.concat([bytes, texts[0] as Uint8Array]));

  function instanceAt(columns: Columns, at: number): { text: Uint8Array; texts: TextRow; prompt: Prompt } {
    const sent = (input: string): Uint8Array =>
      checked(columns[[...required, ...optional].indexOf(input)]?.[at] ?? NOTHING, input, at);
    const [text, second] = [sent('text'), sent('text_pair')];
    const name = promptNames.length > 0 ? Buffer.from(sent('prompt_name')).toString() : '';
    const prompt = prompts.get(name);
    if (prompt === undefined) {
      const known = `The model's prompts are ${quoteAll(promptNames)}.`;
      throw invalid(`Input "prompt_name", instance ${at}, is ${quote(name)}. ${known}`);
    }
    const texts = pair === true || second.length > 0 ? [text, second] : [text];
    return { text, texts: prompted(texts, prompt), prompt };
  }

  async function encode(columns: Columns, start: number, end: number): Promise<TokenRow[]> {
    const instances = Array.from({ length: end - start }, (_, row) => instanceAt(columns, start + row));
    const encodings = await tokenizer.encode(instances.map(({ texts }) => texts));
    const { maxLength, strategy } = config.truncation;
    return instances.flatMap(({ text, prompt }, row) => {
      const [encoding, at] = [encodings[row] as Encoding, start + row];
      if (encoding.fate === 'unfit') {
        throw invalid(
          `Instance ${at} cannot be cut to the model's ${maxLength} tokens by ${strategy} truncation. ` +
            'Shorten it, or change text.truncation or text.max_length in model.yaml.',
        );
      }
      const parts = inWindows ? windowsOf(encoding, maxLength) : [encoding];
      return parts.map((part) => ({ ...part, at, text, promptTokens: prompt.tokens }));
    });
  }

  async function encodeSample(text: Uint8Array): Promise<Encoding> {
    const texts = required.map(() => text);
    const [encoding] = (await tokenizer.encode([prompted(texts, prompts.get('') as Prompt)])) as [Encoding];
    return inWindows ? (windowsOf(encoding, config.truncation.maxLength)[0] as Encoding) : encoding;
  }

  return { required, optional, encode, encodeSample };
}

function checked(bytes: Uint8Array, input: string, row: number): Uint8Array {
  if (bytes.length <= LIMITS.textBytes && isUtf8(bytes)) return bytes;
  const problem =
    bytes.length > LIMITS.textBytes
      ? `has ${bytes.length} bytes, over the limit of ${LIMITS.textBytes}. Split it into passages.`
      : 'is not UTF-8 text.';
  throw invalid(`Input "${input}", instance ${row}, ${problem}`);
}

/** As sentence-transformers counts them: with the special tokens before the prompt, and without one that ends it. */
async function countPromptTokens(tokenizer: Tokenizer, text: string): Promise<number> {
  if (text === '') return 0;
  const [prompt, empty] = (await tokenizer.encode([[Buffer.from(text)], [NOTHING]])) as [Encoding, Encoding];
  return prompt.ids.length - Number(prompt.ids.at(-1) === empty.ids.at(-1));
}

/** Overlapping parts of a text's tokens, each inside the special tokens that frame the whole, as `stride` gives them. */
function windowsOf(whole: Encoding, maxLength: number): Encoding[] {
  const { ids, types, places = new Int32Array() } = whole;
  if (ids.length <= maxLength) return [whole];
  const isOfText = (_: number, at: number): boolean => places[at * PLACE_SIZE + 2] !== FRAME_WIDTH;
  const [first, last] = [ids.findIndex(isOfText), ids.findLastIndex(isOfText) + 1];
  const room = Math.max(1, maxLength - (ids.length - (last - first)));
  const advance = Math.max(1, room - Math.min(MAX_OVERLAP_TOKENS, Math.floor(maxLength / 4)));

  const windows: Encoding[] = [];
  for (let start = first, end = first; end < last; start += advance) {
    end = Math.min(start + room, last);
    const framed = (values: Int32Array, size: number): Int32Array =>
      Int32Array.from([
        ...values.subarray(0, first * size),
        ...values.subarray(start * size, end * size),
        ...values.subarray(last * size),
      ]);
    windows.push({
      ...whole,
      ids: framed(ids, 1),
      types: framed(types, 1),
      places: framed(places, PLACE_SIZE),
    });
  }
  return windows;
}
