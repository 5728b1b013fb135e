/** `/v1/embeddings` and `/v1/rerank`, which give an encoder texts and read numbers back. */
import * as z from 'zod';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { OpenAiRefusal } from '../../../contracts/http/openai.ts';
import type { RankedDocument, Ranking } from '../../../contracts/http/openai-bodies.ts';
import { OPENAI_LIMITS } from '../../../contracts/limits.ts';
import { runWithBareValues } from '../../tensor/bare-values.ts';
import { defaultOf } from '../../tensor/defaults.ts';
import { textInstance } from '../../tensor/json/instances.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import { isSharedInput, TOKEN_COUNT_OUTPUT } from '../../tensor/signature.ts';
import {
  bytesOf,
  concatRows,
  formatShape,
  type NumericTensor,
  numbersOf,
  type Tensor,
} from '../../tensor/tensor.ts';
import { type Binding, bindingOf } from './abilities.ts';
import { type Answer, type Caller, jsonAnswer } from './answer.ts';
import { type Fields, listOf, MODEL_FIELD, readFields, textsOf } from './fields.ts';

/** Half precision leaves a normalized vector this far from a length of 1. */
const UNIT_TOLERANCE = 2e-3;

const EMBEDDINGS = z.strictObject({
  ...MODEL_FIELD,
  input: textsOf(
    OPENAI_LIMITS.texts,
    "It holds token ids, and those of OpenAI's vocabulary mean other words to this model. Send the text itself. " +
      'With LangChain, that is OpenAIEmbeddings(check_embedding_ctx_length=False).',
  ),
  encoding_format: z.enum(['float', 'base64']).default('float'),
  dimensions: z.int().positive().optional(),
  user: z.string().optional(),
});

const RERANK = z.strictObject({
  ...MODEL_FIELD,
  query: z.string(),
  documents: listOf(
    z.union([z.string(), z.strictObject({ text: z.string() }).transform(({ text }) => text)], {
      error: 'A document is a text, or {"text": "..."}',
    }),
    0,
    OPENAI_LIMITS.texts,
  ),
  top_n: z.int().positive().optional(),
  return_documents: z.boolean().default(false),
});

export async function embed(caller: Caller, fields: Fields): Promise<Answer> {
  const { input, encoding_format: format, dimensions } = readFields(EMBEDDINGS, fields);
  const { name } = caller.servable;
  const { values, width, tokens, truncated } = await encode(caller, 'embeddings', [input]);
  if (dimensions !== undefined && dimensions > width) {
    const message = `"dimensions" is ${dimensions}, but the vectors of ${quote(name)} have only ${width}.`;
    throw new OpenAiRefusal('invalid_value', 'dimensions', message);
  }

  // The writer gives each number in the fewest digits that are the same float32, which halves the answer.
  const writer = new JsonWriter().raw('{"object":"list","data":[');
  for (let index = 0; index < input.length; index++) {
    const data = shorten(values.subarray(index * width, (index + 1) * width), dimensions ?? width);
    const vector: NumericTensor = { dtype: 'float32', shape: [data.length], data };
    writer.raw(`${index > 0 ? ',' : ''}{"object":"embedding","index":${index},"embedding":`);
    if (format === 'base64') writer.raw(`"${Buffer.from(bytesOf(vector)).toString('base64')}"`);
    else writer.flat(vector);
    writer.raw(truncated.has(index) ? ',"truncated":true}' : '}');
  }
  writer.raw('],"model":').value(name);
  writer.raw(`,"usage":{"prompt_tokens":${tokens},"total_tokens":${tokens}}}`);
  return { contentType: 'application/json', body: writer.take() };
}

export async function rerank(caller: Caller, fields: Fields): Promise<Answer> {
  const { query, documents, top_n: count, return_documents: withText } = readFields(RERANK, fields);
  const model = caller.servable.name;
  // A search that found nothing has nothing to rank, and that is no mistake.
  if (documents.length === 0) return jsonAnswer({ model, results: [], usage: { total_tokens: 0 } });

  const pairs = [documents.map(() => query), documents];
  const { values, width, tokens, truncated } = await encode(caller, 'rerank', pairs);
  if (width !== 1) {
    const message = `Model ${quote(model)} gives a pair of texts ${width} scores, and ranking needs one.`;
    throw new OpenAiRefusal('model_not_supported', 'model', message);
  }
  const results = documents
    .map(
      (text, index): RankedDocument => ({
        index,
        relevance_score: values[index] as number,
        document: withText ? { text } : undefined,
        truncated: truncated.has(index) || undefined,
      }),
    )
    .sort((a, b) => b.relevance_score - a.relevance_score)
    .slice(0, count);
  return jsonAnswer({ model, results, usage: { total_tokens: tokens } } satisfies Ranking);
}

/** The start of a vector. As with OpenAI's, one that had a length of 1 is scaled to have that again. */
function shorten(vector: Float32Array, dimensions: number): Float32Array {
  if (dimensions === vector.length) return vector;
  const lengthOf = (values: Float32Array): number => Math.sqrt(values.reduce((sum, x) => sum + x * x, 0));
  const start = vector.subarray(0, dimensions);
  if (Math.abs(lengthOf(vector) - 1) > UNIT_TOLERANCE) return start;
  const length = lengthOf(start) || 1;
  return start.map((value) => value / length);
}

interface Encoded {
  /** `width` numbers for each row. */
  readonly values: Float32Array;
  readonly width: number;
  /** 0 for a model that tokenizes for itself, and so gives no count. */
  readonly tokens: number;
  /** The rows that were longer than the model reads. */
  readonly truncated: ReadonlySet<number>;
}

/** Runs the model on a column of texts for each of its inputs. */
async function encode(
  caller: Caller,
  route: 'embeddings' | 'rerank',
  columns: readonly (readonly string[])[],
): Promise<Encoded> {
  const { servable } = caller;
  const binding = bindingOf(servable, route) as Binding;
  const { signature, output } = binding;
  const rows = columns[0]?.length ?? 0;
  const counted = signature.optionalOutputs?.filter(({ name }) => name === TOKEN_COUNT_OUTPUT.name) ?? [];
  const outputs = [output, ...counted.map(({ name }) => name)];
  let truncated: ReadonlySet<number> = new Set();
  const onTruncated = (cut: readonly number[]): void => {
    truncated = new Set(cut);
  };
  const answer = await runWithBareValues(signature, inputsOf(caller, binding, columns), (inputs) =>
    caller.infer({ signature, inputs, outputs, onTruncated }),
  );

  const tensor = answer.get(output) as NumericTensor;
  const values = new Float32Array(numbersOf(tensor));
  const gave = `${servable.name} version ${servable.version} gave`;
  if (tensor.shape[0] !== rows || tensor.shape.length > 2) {
    const message = `${gave} ${quote(output)} the shape ${formatShape(tensor.shape)} for ${rows} texts.`;
    throw new TensorlaneError('internal', message);
  }
  if (!values.every(Number.isFinite)) throw new TensorlaneError('internal', `${gave} NaN or an infinity.`);
  const counts = answer.get(TOKEN_COUNT_OUTPUT.name) as NumericTensor | undefined;
  const tokens = counts ? Array.from(numbersOf(counts)).reduce((sum, count) => sum + count, 0) : 0;
  return { values, width: values.length / rows, tokens, truncated };
}

/** The texts, and for any further input the default that model.yaml gives it. */
function inputsOf(
  { servable }: Caller,
  { signature, inputs: names }: Binding,
  columns: readonly (readonly string[])[],
): Map<string, Tensor> {
  const toBytes = signature.takes === 'json' ? textInstance : (text: string): Buffer => Buffer.from(text);
  const rows = columns[0]?.length ?? 0;
  const inputs = new Map<string, Tensor>();
  for (const spec of signature.inputs) {
    const texts = columns[names.indexOf(spec.name)];
    const one = defaultOf(servable.config.defaults, spec)?.instance();
    if (texts) inputs.set(spec.name, { dtype: 'string', shape: [rows], data: texts.map(toBytes) });
    else if (one && isSharedInput(signature, spec)) inputs.set(spec.name, one);
    else if (one) inputs.set(spec.name, concatRows(Array(rows).fill({ ...one, shape: [1, ...one.shape] })));
  }
  return inputs;
}
