/** Turns a label for each token into the entities of a text, by the rules of transformers' pipeline. */
import { quote } from '../../../contracts/errors.ts';
import type { EntitiesStep } from '../../config/processing-config.ts';
import type { NumberArray } from '../../tensor/dtype.ts';
import { jsonTensor } from '../../tensor/json/instances.ts';
import type { Signature } from '../../tensor/signature.ts';
import { formatShape, type NamedTensors, numbersOf, type Tensor } from '../../tensor/tensor.ts';
import { activate } from './classes-output.ts';
import { readClassNames } from './model-files.ts';
import {
  chooseOutput,
  misfit,
  type OutputStep,
  type Prepared,
  type ReadModelFile,
  type StepTensors,
  type Vocabulary,
} from './step.ts';
import { FRAME_WIDTH, PLACE_SIZE, type TokenRow } from './tokens.ts';

/** The label of a token that is part of no entity. */
const OUTSIDE = 'O';

type Aggregation = NonNullable<EntitiesStep['aggregation']>;

/** Offsets count code points, as Python's do. */
interface Stretch {
  readonly start: number;
  readonly end: number;
}

interface Token extends Stretch {
  readonly id: number;
  /** Its place in the row, special tokens included. */
  readonly index: number;
  readonly continuesWord: boolean;
  /** For a token that the vocabulary lacks, what the text has there. */
  readonly unknownText: string | undefined;
  readonly probabilities: Float64Array;
}

/** A token, a word or an entity. */
interface Labelled {
  readonly label: string;
  readonly score: number;
  readonly tokens: readonly Token[];
}

type Entity = Stretch & { readonly score: number; readonly word: string | undefined };

export async function entitiesOutput(
  signature: Signature,
  { output, names: given = 'config.json', aggregation = 'simple' }: EntitiesStep,
  vocabulary: Vocabulary,
  read: ReadModelFile,
): Promise<OutputStep> {
  const source = chooseOutput(signature, 'entities', output, ['logits']);
  const names = (await readClassNames(read, 'entities.names', given)) as string[];

  function find(tokens: readonly Token[]): Labelled[] {
    const isByWord = aggregation !== 'none' && aggregation !== 'simple';
    const words = runsOf(tokens, ({ continuesWord }) => isByWord && continuesWord);
    const labelled = words.map((word) => labelOf(word, aggregation, names));
    const found = aggregation === 'none' ? labelled : runsOf(labelled, continuesEntity).map(entityOf);
    return found.filter(({ label }) => label !== OUTSIDE);
  }

  function describe({ label, score, tokens }: Labelled, word: string | undefined): Entity {
    const [{ start, index }, { end }] = [tokens[0] as Token, tokens.at(-1) as Token];
    const name = aggregation === 'none' ? { entity: label, index } : { entity_group: label };
    return { ...name, score, word, start, end };
  }

  async function finish([tensor]: StepTensors, { texts = [], spans = [] }: Prepared): Promise<NamedTensors> {
    const [, length = 0, width] = tensor.shape;
    if (tensor.shape.length !== 3 || width !== names.length) {
      const has = `output ${quote(source.name)} is ${formatShape(tensor.shape)}`;
      throw misfit(
        `entities needs [batch,tokens,${names.length}], for its ${names.length} names, but ${has}.`,
      );
    }
    const logits = numbersOf(tensor);
    const found = texts.map((row, at) => {
      const own = logits.subarray((at * length + (spans[at]?.start ?? 0)) * width);
      return find(tokensOf(row, own, width, vocabulary));
    });
    const words = (await spell(found.flat(), vocabulary)).values();
    const rows = found.map((entities) => entities.map((entity) => describe(entity, words.next().value)));
    return new Map([['entities', asJson(rows)]]);
  }

  const outputs = [{ name: 'entities', dtype: 'string', shape: [-1], holds: 'json' }] as const;
  return { gives: 'entities', reads: [source.name], outputs, finish };
}

/** One row of entities from those of a text's windows. Of two that overlap the longer stays, or else the likelier. */
export function joinEntities(windows: readonly Tensor[]): Tensor {
  const all = windows.flatMap(({ data }): Entity[] =>
    JSON.parse(Buffer.from(data[0] as Uint8Array).toString()),
  );
  const kept: Entity[] = [];
  for (const entity of all.sort((a, b) => a.start - b.start)) {
    const last = kept.at(-1);
    if (last === undefined || entity.start >= last.end) kept.push(entity);
    else if ((entity.end - entity.start - (last.end - last.start) || entity.score - last.score) > 0)
      kept[kept.length - 1] = entity;
  }
  return asJson([kept]);
}

function asJson(rows: readonly (readonly Entity[])[]): Tensor {
  return jsonTensor(rows.map((entities) => Buffer.from(JSON.stringify(entities))));
}

/** The characters of each text that is in hand. All the windows of a text share them. */
const charactersOf = new WeakMap<Uint8Array, string[]>();

/** The text's own tokens. `logits` starts at the row's first token. */
function tokensOf(row: TokenRow, logits: NumberArray, width: number, vocabulary: Vocabulary): Token[] {
  const { ids, text, places = new Int32Array() } = row;
  const characters = charactersOf.get(text) ?? [...Buffer.from(text).toString()];
  charactersOf.set(text, characters);
  return [...ids].flatMap((id, index) => {
    const [start = 0, end = 0, tokenWidth] = places.subarray(index * PLACE_SIZE);
    if (tokenWidth === FRAME_WIDTH) return [];
    const unknownText = id === vocabulary.unknownId ? characters.slice(start, end).join('') : undefined;
    // A token with a mark, such as "##ing", is longer than its text. Other vocabularies leave only spaces to go by.
    const isInside = vocabulary.marksSubwords
      ? tokenWidth !== end - start
      : start > 0 && characters[start - 1] !== ' ' && characters[start] !== ' ';
    const continuesWord = isInside && unknownText === undefined;
    const own = Float64Array.from(logits.subarray(index * width, (index + 1) * width));
    return { id, index, start, end, continuesWord, unknownText, probabilities: activate(own, 'softmax') };
  });
}

/** Cuts `items` before each one that does not continue the one before it. */
function runsOf<T>(items: readonly T[], continues: (item: T, before: T) => boolean): T[][] {
  const runs: T[][] = [];
  for (const [at, item] of items.entries()) {
    if (at > 0 && continues(item, items[at - 1] as T)) runs.at(-1)?.push(item);
    else runs.push([item]);
  }
  return runs;
}

function labelOf(tokens: readonly Token[], aggregation: Aggregation, names: readonly string[]): Labelled {
  const each = tokens.map(({ probabilities }) => probabilities);
  let probabilities = each[0] as Float64Array;
  if (aggregation === 'average')
    probabilities = probabilities.map((_, at) => mean(each.map((other) => other[at] as number)));
  if (aggregation === 'max') {
    const peaks = each.map((other) => Math.max(...other));
    probabilities = each[peaks.indexOf(Math.max(...peaks))] ?? probabilities;
  }
  const score = Math.max(...probabilities);
  return { label: names[probabilities.indexOf(score)] ?? OUTSIDE, score, tokens };
}

/** `B-PER` begins an entity. `I-PER`, or a bare `PER`, goes on with one of its type. */
function continuesEntity({ label }: Labelled, before: Labelled): boolean {
  const typeOf = (name: string): string => name.replace(/^[BI]-/, '');
  return !label.startsWith('B-') && typeOf(label) === typeOf(before.label);
}

function entityOf(parts: readonly Labelled[]): Labelled {
  return {
    label: (parts[0] as Labelled).label.replace(/^[^-]*-/, ''),
    score: mean(parts.map(({ score }) => score)),
    tokens: parts.flatMap(({ tokens }) => tokens),
  };
}

function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value) / values.length;
}

/** Each entity as the tokenizer writes its tokens, with the caller's own text in place of unknown ones. */
async function spell(entities: readonly Labelled[], { decode, unknownId }: Vocabulary): Promise<string[]> {
  if (entities.length === 0) return [];
  const ids = entities.map(({ tokens }) => tokens.map(({ id }) => id));
  const [mark = '', ...words] = await decode([unknownId === undefined ? [] : [unknownId], ...ids]);
  if (mark === '') return words;
  return entities.map(({ tokens }, at) => {
    const unknown = tokens.flatMap(({ unknownText }) => unknownText ?? []);
    return (words[at] as string).replaceAll(mark, () => unknown.shift() ?? mark);
  });
}
