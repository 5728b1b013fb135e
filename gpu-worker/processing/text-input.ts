import { isUtf8 } from 'node:buffer';
import { availableParallelism } from 'node:os';
import { setImmediate as breathe } from 'node:timers/promises';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import { ARRAY_TYPES, type NumericDType } from '../tensor/dtype.ts';
import { formatSpecs, type Signature, type TensorSpec } from '../tensor/signature.ts';
import type { NumericTensor } from '../tensor/tensor.ts';
import type { TextStep } from './settings.ts';
import { type InputStep, misfit, type Piece, type PieceLimits, type ReadModelFile } from './step.ts';
import { type Encoding, readTokenizer } from './tokenizer.ts';

/** Only equal shapes share a run, so lengths are rounded up to let callers meet. A CPU pays in full for padding. */
const LENGTH_STEP = 4;
/** With buckets, lengths are powers of two from this one up. */
const SHORTEST_BUCKET = 16;
/** Longer texts are rare, and warming them up would take long. Their buckets are planned when they first come. */
const LONGEST_WARMED_BUCKET = 512;
/** Padding tokens that cost less than another run of the model would. */
const SPARE_TOKENS = 64;
/** A larger run outgrows the CPU's caches, and is slower for each token. */
const CPU_RUN_TOKENS = 128 * availableParallelism();
/** This many fill a GPU. More only take memory, which attention needs by the square of the length. */
const GPU_RUN_TOKENS = 16_384;
const SAMPLE = 'The quick brown fox jumps over the lazy dog.';
/** Texts are tokenized, and sorted by length, this many at a time. */
const WINDOW_ROWS = 1024;

const USUAL_NAMES = {
  ids: ['input_ids', 'input_word_ids', 'token_ids'],
  mask: ['attention_mask', 'input_mask', 'padding_mask'],
  types: ['token_type_ids', 'input_type_ids', 'segment_ids'],
} as const;

/** What decides how far texts are padded, and how many share a run. */
export interface Padding {
  readonly onGpu: boolean;
  readonly usesBuckets: boolean;
}

interface Row extends Encoding {
  readonly at: number;
}

/** The model's input for ids, for the attention mask or for token types. */
export function findTokenInput(
  { inputs }: Signature,
  role: keyof typeof USUAL_NAMES,
  settings: TextStep | null | undefined,
): TensorSpec | undefined {
  const named = settings?.inputs?.[role];
  const names: readonly string[] = named === undefined ? USUAL_NAMES[role] : [named];
  const onlyOne = role === 'ids' && named === undefined && inputs.length === 1;
  const found = inputs.find(({ name, dtype }) => dtype !== 'string' && (onlyOne || names.includes(name)));
  if (found || (named === undefined && role !== 'ids')) return found;
  const problem = named === undefined ? 'is not set' : `is ${quote(named)}`;
  throw misfit(`text.inputs.${role} ${problem}. Name a numeric input of the model: ${formatSpecs(inputs)}.`);
}

/** Tokenizes texts, and gathers those of like length into runs. */
export async function textInput(
  signature: Signature,
  settings: TextStep,
  read: ReadModelFile,
  { onGpu, usesBuckets }: Padding,
): Promise<InputStep> {
  const ids = findTokenInput(signature, 'ids', settings) as TensorSpec;
  const mask = findTokenInput(signature, 'mask', settings);
  const types = findTokenInput(signature, 'types', settings);
  const fixedLength = (ids.shape?.[1] ?? -1) > 0 ? ids.shape?.[1] : undefined;
  const { encode, maxLength, padId } = await readTokenizer(read, settings, fixedLength);
  const names = settings.pair ? ['text', 'text_pair'] : ['text'];

  const roundUp = (length: number): number =>
    usesBuckets
      ? Math.max(SHORTEST_BUCKET, 2 ** Math.ceil(Math.log2(length)))
      : Math.ceil(length / LENGTH_STEP) * LENGTH_STEP;
  /** With no mask, the model would read padding as text. */
  const paddedLength = (length: number): number =>
    fixedLength ?? (mask ? Math.min(maxLength, roundUp(length)) : length);

  /** A text for each length that texts are padded to, the longest first. */
  function textsOfEachLength(): string[] {
    const texts = new Map<number, string>();
    for (let words = 1; words <= LONGEST_WARMED_BUCKET; words = Math.ceil(words * 1.3)) {
      const text = 'the '.repeat(words);
      const length = paddedLength(encode(text, settings.pair ? text : undefined).ids.length);
      if (length <= LONGEST_WARMED_BUCKET) texts.set(length, text);
    }
    return [...texts.values()].reverse();
  }

  function pieceOf(rows: readonly Row[], length: number): Piece {
    const inputs = new Map([[ids.name, tokenTensor(ids, rows, length, (row, at) => row.ids[at] ?? padId)]]);
    if (mask)
      inputs.set(
        mask.name,
        tokenTensor(mask, rows, length, (row, at) => Number(at < row.ids.length)),
      );
    if (types)
      inputs.set(
        types.name,
        tokenTensor(types, rows, length, (row, at) => row.types[at] ?? 0),
      );
    const usefulRows = Math.floor((onGpu ? GPU_RUN_TOKENS : CPU_RUN_TOKENS) / length);
    return { rows: rows.map(({ at }) => at), inputs, usefulRows };
  }

  async function* prepare(
    columns: readonly (readonly Uint8Array[])[],
    { maxRows, mayDiffer }: PieceLimits,
  ): AsyncGenerator<Piece> {
    const count = columns[0]?.length ?? 0;
    const windowRows = mayDiffer ? WINDOW_ROWS : count;
    for (let start = 0; start < count; start += windowRows) {
      const rows: Row[] = [];
      let breathedAt = performance.now();
      for (let at = start; at < Math.min(count, start + windowRows); at++) {
        const [text = '', pair] = names.map((name, column) => textOf(columns[column]?.[at], name, at));
        rows.push({ at, ...encode(text, pair) });
        if (performance.now() - breathedAt > 5) breathedAt = await breathe().then(() => performance.now());
      }
      rows.sort((a, b) => b.ids.length - a.ids.length);

      const longest = rows[0]?.ids.length ?? 0;
      for (let from = 0; from < rows.length; ) {
        const first = (rows[from] as Row).ids.length;
        const length = Math.max(1, mayDiffer || !mask ? paddedLength(first) : (fixedLength ?? longest));
        let spare = mask ? (mayDiffer ? SPARE_TOKENS : Infinity) : 0;
        let to = from + 1;
        for (; to < rows.length && to - from < maxRows; to++) {
          spare -= Math.max(0, length - paddedLength((rows[to] as Row).ids.length));
          if (spare < 0) break;
        }
        yield pieceOf(rows.slice(from, to), length);
        from = to;
      }
    }
  }

  return {
    takes: 'text',
    inputs: names.map((name) => ({ name, dtype: 'string', shape: [-1] })),
    fills: [ids, mask, types].flatMap((spec) => spec?.name ?? []),
    samples: [...(usesBuckets && mask ? textsOfEachLength() : []), SAMPLE].map((text) => Buffer.from(text)),
    prepare,
  };
}

function textOf(bytes: Uint8Array = new Uint8Array(), input: string, row: number): string {
  const where = `Input "${input}", instance ${row},`;
  if (bytes.length > LIMITS.textBytes) {
    const message = `${where} has ${bytes.length} bytes, over the limit of ${LIMITS.textBytes}. Split it into passages.`;
    throw new TensorlaneError('invalid', message);
  }
  if (!isUtf8(bytes)) throw new TensorlaneError('invalid', `${where} is not UTF-8 text.`);
  return new TextDecoder().decode(bytes);
}

function tokenTensor(
  spec: TensorSpec,
  rows: readonly Row[],
  length: number,
  valueAt: (row: Row, at: number) => number,
): NumericTensor {
  const dtype = spec.dtype as NumericDType;
  const data = new ARRAY_TYPES[dtype](rows.length * length);
  const store = dtype === 'int64' || dtype === 'uint64' ? BigInt : Number;
  for (const [index, row] of rows.entries()) {
    for (let at = 0; at < length; at++) data[index * length + at] = store(valueAt(row, at));
  }
  return { dtype, shape: [rows.length, length], data };
}
