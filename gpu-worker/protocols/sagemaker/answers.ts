/** Writes a model's outputs as the request's `Accept` asks, in the shape that SageMaker's container for that model gives. */
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { offload } from '../../platform/offload.ts';
import type { Servable } from '../../servable/servable.ts';
import { onlyImage } from '../../tensor/images/image-type.ts';
import { JsonReader, OPEN_LIST, OPEN_OBJECT, QUOTE } from '../../tensor/json/reader.ts';
import { readTensor } from '../../tensor/json/tensor-builder.ts';
import {
  countPredictions,
  JsonWriter,
  worthOffloading,
  writePrediction,
  writePredictJson,
} from '../../tensor/json/writer.ts';
import { writeArray } from '../../tensor/npy.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import type { Invocation } from './bodies.ts';
import { bareType, type MediaType, mediaTypeOf, USUAL_TYPES } from './media-types.ts';

export interface WrittenAnswer {
  readonly contentType: string;
  readonly pieces: readonly Uint8Array[];
  /** How many of its values are NaN or infinite, where that was counted. */
  readonly nonFinite?: number;
}

export interface Encoding {
  /** The outputs to compute, where they are not the model's usual ones. */
  readonly outputs?: readonly string[];
  write(answers: readonly NamedTensors[], signal?: AbortSignal): Promise<WrittenAnswer>;
}

/** The JSON around an answer's predictions, and around each. */
type Wrapping = readonly [open: string, close: string, before?: string, after?: string];

interface Container {
  /** What it answers a request with no `Accept` in. */
  readonly accept: string;
  readonly json: Wrapping;
  /** Whether it gives only the result of the library's own `predict`, which is such a model's first output. */
  readonly onlyPredict?: boolean;
}

const TF_SERVING: Container = { accept: 'application/json', json: ['{"predictions":[', ']}'] };

/** By a model's format. Any other model answers as in TensorFlow Serving's container. */
const CONTAINERS: Readonly<Record<string, Container>> = {
  xgboost: { accept: 'text/csv', json: ['{"predictions":[', ']}', '{"score":', '}'], onlyPredict: true },
  sklearn: { accept: 'application/json', json: ['[', ']'], onlyPredict: true },
  pytorch: { accept: 'application/json', json: ['[', ']'] },
};

/** Refuses an `Accept` that cannot be met before the model runs, as far as that can be known. */
export function chooseEncoding(
  accept: string | undefined,
  invocation: Invocation,
  servable: Servable,
): Encoding {
  const { signature, format, isTfServing, outputFilter } = invocation;
  const { strictJson, outputs: configured } = servable.config;
  const isPlain = !isTfServing && signature.takes !== 'json';
  const container = (isPlain && CONTAINERS[servable.model.format]) || TF_SERVING;
  const onlyFirst = container.onlyPredict && !configured?.length && !signature.raw;
  const outputs = onlyFirst ? signature.outputs.slice(0, 1).map(({ name }) => name) : outputFilter;
  const contentType = chooseType(accept, container.accept);
  const type: MediaType | undefined = mediaTypeOf(contentType);

  async function write(answers: readonly NamedTensors[], signal?: AbortSignal): Promise<WrittenAnswer> {
    if (type === undefined) return writeImage(answers, contentType);
    if (type === 'npy') return { contentType, pieces: writeArray(onlyArray(answers)) };
    if (type === 'json' && container === TF_SERVING) {
      const written = worthOffloading(answers)
        ? await offload(writePredictJson, [format, answers, strictJson], { signal })
        : writePredictJson(format, answers, strictJson);
      return { contentType, ...written };
    }
    const written = worthOffloading(answers)
      ? await offload(writeRows, [type, answers, container.json, strictJson], { signal })
      : writeRows(type, answers, container.json, strictJson);
    return { contentType, ...written };
  }
  return { outputs, write };
}

/** The entry of `Accept` with the highest `q` that can be written. */
function chooseType(accept: string | undefined, usual: string): string {
  const qualityOf = (entry: string): number => Number(/;\s*q=([\d.]+)/.exec(entry)?.[1] ?? 1);
  const entries = (accept || '*/*').split(',').filter((entry) => qualityOf(entry) > 0);
  for (const type of entries.sort((a, b) => qualityOf(b) - qualityOf(a)).map(bareType)) {
    if (type === '*/*') return usual;
    if (type === 'application/*') return 'application/json';
    if (type === 'text/*') return 'text/csv';
    if (mediaTypeOf(type) !== undefined || type.startsWith('image/')) return type;
  }
  throw invalid(`Accept is ${quote(accept ?? '')}. Ask for ${USUAL_TYPES}.`);
}

/** Writes the predictions one after another: in a JSON list, or one to a line. */
export function writeRows(
  type: Exclude<MediaType, 'npy'>,
  answers: readonly NamedTensors[],
  [open, close, before = '', after = '']: Wrapping,
  strictJson: boolean | undefined,
): Omit<WrittenAnswer, 'contentType'> {
  const writer = new JsonWriter({ strictJson }).raw(type === 'json' ? open : '');
  const rowWriter = new JsonWriter();
  let written = 0;
  for (const outputs of answers) {
    for (let row = 0, rows = countPredictions(outputs); row < rows; row++) {
      if (type === 'csv') {
        writePrediction(rowWriter, outputs, row);
        writer.raw(`${cellsOf(new JsonReader(Buffer.concat(rowWriter.take()))).join() || '""'}\n`);
      } else {
        writePrediction(writer.raw(type === 'json' && written++ > 0 ? `,${before}` : before), outputs, row);
        writer.raw(type === 'json' ? after : `${after}\n`);
      }
    }
  }
  const { pieces, nonFinite } = writer.raw(type === 'json' ? close : '').finish();
  return { pieces, nonFinite: nonFinite + rowWriter.nonFinite };
}

/** Every value of a prediction's JSON, in order, as the cells of a row of CSV. */
function cellsOf(reader: JsonReader, cells: string[] = []): string[] {
  const next = reader.peek();
  if (next === OPEN_LIST) reader.eachItem(() => cellsOf(reader, cells));
  else if (next === OPEN_OBJECT) reader.eachKey(() => cellsOf(reader, cells));
  else if (next === QUOTE) cells.push(asCell(reader.readString()));
  else cells.push(reader.takeNull() ? '' : reader.readToken());
  return cells;
}

function asCell(text: string): string {
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function onlyArray([outputs = new Map(), ...others]: readonly NamedTensors[]): Tensor {
  const [tensor] = outputs.values();
  if (tensor === undefined || outputs.size > 1) {
    const remedy = 'Choose one with "outputs" in model.yaml, or ask for JSON.';
    throw invalid(`A .npy answer is one array, but the model gives ${quoteAll(outputs.keys())}. ${remedy}`);
  }
  if (others.length > 0 || tensor.rowShapes !== undefined)
    throw invalid('The predictions differ in shape, so they make no .npy array. Ask for JSON.');
  if (tensor.dtype !== 'string' || tensor.holds !== 'json') return tensor;

  // Results that a model's own code gave have the type in which they are written.
  const text = `[${tensor.data.map((bytes) => Buffer.from(bytes).toString()).join()}]`;
  if (/^\[*\{/.test(text))
    throw invalid("The model's results are objects, which make no .npy array. Ask for JSON.");
  const dtype = text.includes('"')
    ? 'string'
    : /true|false/.test(text)
      ? 'bool'
      : /[.eNI]/.test(text)
        ? 'float64'
        : 'int64';
  return readTensor(new JsonReader(Buffer.from(text)), dtype, 'prediction');
}

function writeImage(answers: readonly NamedTensors[], accept: string): WrittenAnswer {
  const image = onlyImage(answers);
  if (image !== undefined) return { contentType: image.contentType, pieces: [image.bytes] };
  throw invalid(`Accept is ${quote(accept)}, but the answer is not one image. Ask for ${USUAL_TYPES}.`);
}
