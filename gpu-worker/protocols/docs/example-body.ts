import { isUtf8 } from 'node:buffer';
import type { ExampleDocs } from '../../../contracts/openapi/model-docs.ts';
import { JsonWriter, writeOutputs, writePrediction } from '../../tensor/json/writer.ts';
import { decodeExample } from '../../tensor/proto/example.ts';
import { isSharedInput, type Signature } from '../../tensor/signature.ts';
import { type NamedTensors, numbersOf, sliceRows, type Tensor } from '../../tensor/tensor.ts';

const MAX_REPLY_ELEMENTS = 64;
const MAX_REPLY_CHARACTERS = 1000;

/** Writes a call, and the model's answer if there was one, as TensorFlow Serving's JSON. */
export function writeExample(
  signature: Signature,
  isDefault: boolean,
  inputs: NamedTensors,
  outputs?: NamedTensors,
): ExampleDocs {
  const shared = new Set(
    signature.inputs.filter((spec) => isSharedInput(signature, spec)).map(({ name }) => name),
  );
  const perRow = [...inputs].filter(([name]) => !shared.has(name)).map(([, tensor]) => tensor);
  const rows = perRow[0]?.shape[0];
  const answersInRows = outputs
    ? [...outputs.values()].every(({ shape }) => shape[0] === rows)
    : signature.outputs.every(({ shape }) => shape === undefined || shape[0] === -1 || shape[0] === rows);
  const inRows = rows !== undefined && answersInRows && perRow.every(({ shape }) => shape[0] === rows);

  const instance = (row: number): unknown =>
    named(inputs, (tensor, name) => {
      if (shared.has(name)) return plain(tensor);
      const one = sliceRows(tensor, row, row + 1);
      const isExample =
        signature.parsesExamples && inputs.size === 1 && one.dtype === 'string' && one.shape.length === 1;
      return isExample ? featuresOf(one.data[0] as Uint8Array) : (plain(one) as unknown[])[0];
    });
  const body = JSON.stringify({
    signature_name: isDefault ? undefined : signature.name,
    ...(inRows
      ? { instances: Array.from({ length: rows }, (_, row) => instance(row)) }
      : { inputs: named(inputs, plain) }),
  });
  const reply = outputs && writeReply(outputs, inRows ? rows : undefined);
  return { body, form: inRows ? 'instances' : 'inputs', tried: outputs !== undefined, reply };
}

export function writeReply(outputs: NamedTensors, rows: number | undefined): string | undefined {
  if ([...outputs.values()].some(({ data }) => data.length > MAX_REPLY_ELEMENTS)) return undefined;
  const writer = new JsonWriter({ strictJson: true }).raw(
    rows === undefined ? '{"outputs":' : '{"predictions":[',
  );
  if (rows === undefined) writeOutputs(writer, outputs);
  for (let row = 0; row < (rows ?? 0); row++) writePrediction(writer.raw(row > 0 ? ',' : ''), outputs, row);
  const text = Buffer.concat(writer.raw(rows === undefined ? '}' : ']}').take()).toString();
  return text.length > MAX_REPLY_CHARACTERS ? undefined : text;
}

/** A single input stands bare. */
function named(tensors: NamedTensors, value: (tensor: Tensor, name: string) => unknown): unknown {
  const entries = [...tensors].map(([name, tensor]) => [name, value(tensor, name)] as const);
  return entries.length === 1 ? entries[0]?.[1] : Object.fromEntries(entries);
}

function featuresOf(example: Uint8Array): unknown {
  const bare = (tensor: Tensor): Tensor => (tensor.data.length === 1 ? { ...tensor, shape: [] } : tensor);
  return Object.fromEntries([...decodeExample(example)].map(([name, tensor]) => [name, plain(bare(tensor))]));
}

/** Nested lists, with no more digits than the sample was made with. */
function plain(tensor: Tensor): unknown {
  const elements =
    tensor.dtype === 'string'
      ? tensor.data.map((bytes) =>
          isUtf8(bytes) ? Buffer.from(bytes).toString() : { b64: Buffer.from(bytes).toString('base64') },
        )
      : Array.from(numbersOf(tensor), (value) => (tensor.dtype === 'bool' ? value !== 0 : shortened(value)));
  let next = 0;
  const nest = (axis: number): unknown => {
    const length = tensor.shape[axis];
    return length === undefined ? elements[next++] : Array.from({ length }, () => nest(axis + 1));
  };
  return nest(0);
}

function shortened(value: number): number {
  return Number.isInteger(value) ? value : Number(value.toPrecision(6));
}
