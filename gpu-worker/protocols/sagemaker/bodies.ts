/**
 * Reads the bodies that SageMaker's callers send. Most are rewritten as TensorFlow Serving's `instances`, so that names,
 * types, gaps and defaults follow the same rules on both routes. Unlike a data file's, a body's form is never guessed.
 */
import { isUtf8 } from 'node:buffer';
import { invalid, quote } from '../../../contracts/errors.ts';
import { byteOrderMarkLength } from '../../platform/decode-text.ts';
import { chooseSignature } from '../../servable/call.ts';
import type { Servable } from '../../servable/servable.ts';
import { END, JsonReader, OPEN_LIST, OPEN_OBJECT, QUOTE } from '../../tensor/json/reader.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import { headerLengthOf, readArrayHeader, rowsOfFortran, toTensor } from '../../tensor/npy.ts';
import { formatSpecs, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import { elementCount, mapTensors, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import { convertValues, fitShape, instanceShape, instanceSize } from '../../tensor/values.ts';
import type { HttpRequest } from '../../transport/http/exchange.ts';
import { type PredictBody, readRawBody } from '../tf-serving/predict-body.ts';
import { readJsonBody } from '../tf-serving/rest.ts';
import { bareType, mediaTypeOf, USUAL_TYPES } from './media-types.ts';

export interface Invocation extends PredictBody {
  /** Whether the body was TensorFlow Serving's own `{"instances": ...}` or `{"inputs": ...}`. */
  readonly isTfServing?: boolean;
}

export async function readInvocation(request: HttpRequest, servable: Servable): Promise<Invocation> {
  const type = request.headers['content-type'] ?? '';
  const kind = mediaTypeOf(type);
  if (request.body.length === 0) throw invalid('The body is empty.');
  const read = async (body: Buffer): Promise<PredictBody> => readJsonBody({ ...request, body }, servable);
  if (kind === 'npy') return readArray(request.body, servable, read);
  if (kind === 'csv') return folded(await read(csvAsInstances(request.body, servable)));
  if (kind === undefined) {
    const file = readFile(request, bareType(type), servable);
    if (file !== undefined) return file;
    // boto3 sends no type unless it is given one, and curl calls anything a form.
    if (!/^(|text\/plain|application\/(octet-stream|x-www-form-urlencoded))$/.test(bareType(type)))
      throw invalid(
        `ContentType is ${quote(type)}. Send ${USUAL_TYPES}, or an image or a text to a model that takes one.`,
      );
  }
  const values = splitJson(request.body);
  const [only] = values.length === 1 ? values : [];
  if (only !== undefined && isTfServingBody(only)) return { ...(await read(only)), isTfServing: true };
  const isList =
    only !== undefined && kind !== 'jsonlines' && listsInstances(only, chooseSignature(servable));
  return read(
    isList ? Buffer.concat([Buffer.from('{"instances":'), only, Buffer.from('}')]) : asInstances(values),
  );
}

/** An image, a text or other bytes, which are one instance. */
function readFile(request: HttpRequest, type: string, servable: Servable): ReturnType<typeof readRawBody> {
  // These are SageMaker's own names for any image and any text.
  const usual = { 'application/x-image': 'image/*', 'application/x-text': 'text/plain' }[type];
  const headers = { 'content-type': usual ?? request.headers['content-type'] };
  return readRawBody({ ...request, headers, query: '' }, servable);
}

function splitJson(body: Buffer): Buffer[] {
  const reader = new JsonReader(body, byteOrderMarkLength(body));
  const values: Buffer[] = [];
  while (reader.peek() !== END) {
    const start = reader.position;
    reader.jumpValue();
    values.push(body.subarray(start, reader.position));
  }
  return values;
}

function isTfServingBody(value: Buffer): boolean {
  const reader = new JsonReader(value);
  if (reader.peek() !== OPEN_OBJECT) return false;
  let found = false;
  reader.eachKey((key) => {
    found ||= key === 'instances' || key === 'inputs';
    reader.jumpValue();
  });
  return found;
}

/** Whether a JSON value is a list of instances, and not one instance. The declared shape decides, where there is one. */
function listsInstances(value: Buffer, signature: Signature): boolean {
  const reader = new JsonReader(value);
  let depth = 0;
  for (; reader.peek() === OPEN_LIST; depth++) reader.position++;
  if (depth === 0 || reader.peek() === OPEN_OBJECT) return depth > 0;
  const holdsText = reader.peek() === QUOTE;
  if (signature.takes === 'json') return depth > 1 || holdsText;
  const [only, another] = (holdsText ? signature : (signature.raw ?? signature)).inputs;
  const shape = only && another === undefined ? instanceShape(only) : undefined;
  if (shape === undefined) return depth > 1;
  // Each value of `[1, 2]` is an instance if an instance is one value.
  return depth === 1 ? shape.every((size) => size === 1) : depth !== shape.length;
}

function asInstances(instances: Iterable<Uint8Array | string>): Buffer {
  const writer = new JsonWriter().raw('{"instances":[');
  let separator = '';
  for (const instance of instances) {
    if (typeof instance === 'string') writer.raw(separator + instance);
    else writer.raw(separator).bytes(instance);
    separator = ',';
  }
  return Buffer.concat(writer.raw(']}').take());
}

/** Gives flat rows the shape that the model declares. */
function folded(body: PredictBody): PredictBody {
  const { inputs } =
    body.signature.raw && body.signature.takes === 'image' ? body.signature.raw : body.signature;
  const fold = (tensor: Tensor, name: string): Tensor => {
    const [rows, ...shape] = tensor.shape;
    const spec = inputs.find((input) => input.name === name);
    if (rows === undefined || spec === undefined) return tensor;
    return { ...tensor, shape: [rows, ...fitShape(shape, elementCount(shape), instanceShape(spec))] };
  };
  return { ...body, groups: body.groups.map((group): NamedTensors => mapTensors(group, fold)) };
}

/** Writes one cell of a row as JSON, for an input of the given type. */
type CellWriter = (column: number, spec?: TensorSpec) => string;

/** A row with no names as an instance. Its cells go to the inputs in order, and every cell must have a place. */
function rowAsInstance(width: number, cell: CellWriter, inputs: readonly TensorSpec[], row: number): string {
  let column = 0;
  const take = (count: number, spec?: TensorSpec): string => {
    const cells = Array.from({ length: count }, () => cell(column++, spec));
    return count === 1 ? cells.join() : `[${cells.join()}]`;
  };
  if (inputs.length < 2) return take(width, inputs[0]);
  const needed = inputs.reduce((sum, spec) => sum + (instanceSize(spec) ?? 1), 0);
  if (width !== needed)
    throw invalid(
      `Row ${row + 1} has ${width} values, but the model takes ${needed}: ${formatSpecs(inputs)}.`,
    );
  return `{${inputs.map((spec) => `${JSON.stringify(spec.name)}:${take(instanceSize(spec) ?? 1, spec)}`).join()}}`;
}

/** The inputs that a row of values feeds. A model that takes any JSON declares none. */
function inputsForRows(signature: Signature): readonly TensorSpec[] {
  if (signature.takes === 'json') return [];
  return (signature.takes === 'image' ? (signature.raw ?? signature) : signature).inputs;
}

/** As on SageMaker, CSV has no header, unless its first row names every input. */
function csvAsInstances(body: Buffer, servable: Servable): Buffer {
  if (!isUtf8(body)) throw invalid('The CSV is not UTF-8.');
  const inputs = inputsForRows(chooseSignature(servable));
  const keysOf = ({ name }: TensorSpec): string[] => [servable.config.batch?.columns?.[name] ?? name].flat();
  const isNamedIn = (cells: readonly string[], spec: TensorSpec): boolean =>
    keysOf(spec).every((key) => cells.includes(key));

  function* instances(): Iterable<string> {
    let header: string[] | undefined;
    let specs: (TensorSpec | undefined)[] = [];
    let row = 0;
    for (const cells of csvRows(body.toString('utf8', byteOrderMarkLength(body)))) {
      const cell: CellWriter = (column, spec) => cellAsJson(cells[column] as string, spec);
      if (row === 0 && isHeader(cells)) {
        header = cells.map((name) => name.trim());
        specs = header.map((name) => inputs.find((spec) => keysOf(spec).includes(name)));
      } else if (header === undefined) {
        yield rowAsInstance(cells.length, cell, inputs, row);
      } else if (cells.length === header.length) {
        yield `{${header.map((name, column) => `${JSON.stringify(name)}:${cell(column, specs[column])}`).join()}}`;
      } else {
        throw invalid(`Row ${row + 1} has ${cells.length} values, but the header has ${header.length}.`);
      }
      row++;
    }
  }

  function isHeader(cells: readonly string[]): boolean {
    const names = cells.map((name) => name.trim());
    // A lone text may well be the word that its input is called.
    const isLoneText = cells.length === 1 && inputs[0]?.dtype === 'string';
    const namesInputs = inputs.length > 0 && !isLoneText && inputs.every((spec) => isNamedIn(names, spec));
    return servable.config.batch?.header === false ? false : namesInputs;
  }
  return asInstances(instances());
}

/** The rows of RFC 4180. Line breaks at the end make no row, and any other empty line is a row of one empty cell. */
function* csvRows(whole: string): Iterable<string[]> {
  let end = whole.length;
  while (whole[end - 1] === '\n' || whole[end - 1] === '\r') end--;
  const text = whole.slice(0, end);
  const cell = /(?: *"([^"]*(?:""[^"]*)*)" *|(?! *")([^,\r\n]*))(,|\r?\n|$)/y;
  for (let cells: string[] = [], row = 1; ; ) {
    const [, quoted, plain = '', ending] = cell.exec(text) ?? [];
    if (ending === undefined)
      throw invalid(`Row ${row} of the CSV has a quote that is not closed, or a line break outside quotes.`);
    cells.push(quoted?.replaceAll('""', '"') ?? plain);
    if (ending === ',') continue;
    yield cells;
    if (ending === '') return;
    cells = [];
    row++;
  }
}

const NUMBER = /^([+-]?)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;
const WORDS: ReadonlyMap<string, string> = new Map([
  ...['', 'na', 'n/a', '<na>', 'null', 'none'].map((word) => [word, 'null'] as const),
  ['nan', 'NaN'],
  ['inf', 'Infinity'],
  ['-inf', '-Infinity'],
  ['true', 'true'],
  ['false', 'false'],
]);

/** An empty cell is a gap. A cell that should be a number and is not stays text, for the decoder to refuse. */
function cellAsJson(cell: string, spec: TensorSpec | undefined): string {
  if (cell === '') return 'null';
  if (spec?.dtype === 'string') return JSON.stringify(cell);
  const text = cell.trim();
  // With no type to go by, `007` and `NA` may be codes.
  if (spec === undefined)
    return /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text) ? text : JSON.stringify(cell);
  const [, sign, whole, fraction, exponent = ''] = (/^[+-]?\.?\d/.test(text) && NUMBER.exec(text)) || [];
  if (sign === undefined) return WORDS.get(text.toLowerCase()) ?? JSON.stringify(cell);
  return `${sign === '-' ? '-' : ''}${whole || 0}${fraction ? `.${fraction}` : ''}${exponent}`;
}

/** An array's first axis is the instances, unless it has just the shape of one. */
async function readArray(
  body: Buffer,
  servable: Servable,
  read: (json: Buffer) => Promise<PredictBody>,
): Promise<PredictBody> {
  const array = decodeArray(body);
  const offered = chooseSignature(servable);
  const signature = array.dtype === 'string' ? offered : (offered.raw ?? offered);
  const inputs = signature.takes === 'json' ? [] : signature.inputs;
  const [only] = inputs.length === 1 ? inputs : [];
  const rank = only === undefined ? 1 : instanceShape(only)?.length;
  const isListOfValues =
    only === undefined ? inputs.length === 0 && array.dtype === 'string' : instanceSize(only) === 1;
  const isOne = array.shape.length === rank && !isListOfValues;
  const rows = { ...array, shape: isOne ? [1, ...array.shape] : array.shape };
  const [count = 0, ...rowShape] = rows.shape;

  if (only !== undefined) {
    const refuseGap = (index: number): never => {
      throw invalid(`Element ${index} of the array is NaN, but input ${quote(only.name)} is ${only.dtype}.`);
    };
    const tensor = { dtype: only.dtype, shape: rows.shape, data: convertValues(rows, only.dtype, refuseGap) };
    return folded({ signature, groups: [new Map([[only.name, tensor as Tensor]])], format: 'instances' });
  }
  const writer = new JsonWriter();
  const textOf = (written: JsonWriter): string => Buffer.concat(written.take()).toString();
  const width = elementCount(rowShape);
  function* instances(): Iterable<string> {
    for (let row = 0; row < count; row++) {
      if (inputs.length === 0) yield textOf(writer.row(rows, row));
      else
        yield rowAsInstance(
          width,
          (column) => textOf(writer.element(rows, row * width + column)),
          inputs,
          row,
        );
    }
  }
  return folded(await read(asInstances(instances())));
}

function decodeArray(body: Buffer): Tensor {
  const start = headerLengthOf(body, 'Body');
  const { rows, rowBytes, fields, fortranShape } = readArrayHeader(body.subarray(0, start), 'Body');
  const [field] = fields;
  if (field?.name !== 'Body' || fields.length > 1)
    throw invalid('The array has named fields. Send a plain array, or JSON.');
  const stored = body.subarray(start);
  if (rows === 0) throw invalid('The array has no rows.');
  if (stored.length !== rows * rowBytes)
    throw invalid(`The array has ${stored.length} bytes of data, but its header says ${rows * rowBytes}.`);
  const bytes = fortranShape ? Buffer.concat([...rowsOfFortran(stored, fortranShape, rowBytes)]) : stored;
  return toTensor(bytes, { ...field, shape: [rows, ...field.shape] });
}
