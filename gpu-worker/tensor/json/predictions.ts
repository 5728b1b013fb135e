import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { formatShape, type NamedTensors, type Tensor } from '../tensor.ts';
import type { ElementFormat, JsonWriter } from './writer.ts';

const BASE64: ElementFormat = { base64: true };
const TEXT: ElementFormat = {};

/** How many predictions the outputs hold. Refuses outputs that cannot be cut into rows. */
export function countPredictions(outputs: NamedTensors): number {
  let rows: number | undefined;
  for (const { shape } of outputs.values()) {
    if (shape.length > 0 && shape[0] === (rows ?? shape[0])) {
      rows = shape[0];
      continue;
    }
    const shapes = [...outputs].map(([name, tensor]) => `${quote(name)} ${formatShape(tensor.shape)}`);
    throw new TensorlaneError(
      'invalid',
      `The outputs cannot be cut into one prediction for each instance: ${shapes.join(', ')}. ` +
        'Send "inputs" in place of "instances", or choose outputs with "output_filter" (in model.yaml, "outputs").',
    );
  }
  return rows ?? 0;
}

/** Writes one element of TensorFlow Serving's `predictions`. */
export function writePrediction(writer: JsonWriter, outputs: NamedTensors, row: number): void {
  writeNamed(writer, outputs, (tensor, format) => writer.row(tensor, row, format));
}

/** Writes TensorFlow Serving's `outputs`. */
export function writeOutputs(writer: JsonWriter, outputs: NamedTensors): void {
  writeNamed(writer, outputs, (tensor, format) => writer.tensor(tensor, format));
}

/** A single output stands bare, and several go in an object. */
function writeNamed(
  writer: JsonWriter,
  outputs: NamedTensors,
  write: (tensor: Tensor, format: ElementFormat) => void,
): void {
  const bare = outputs.size === 1;
  let before = '{';
  for (const [name, tensor] of outputs) {
    if (!bare) writer.raw(`${before}${JSON.stringify(name)}:`);
    write(tensor, name.endsWith('_bytes') ? BASE64 : TEXT);
    before = ',';
  }
  if (!bare) writer.raw(outputs.size === 0 ? '{}' : '}');
}
