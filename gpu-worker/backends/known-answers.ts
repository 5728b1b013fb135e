/**
 * A convolution and a matrix product whose answers are worked out here, by their definitions. Between them they use
 * cuDNN, cuBLAS and copies both ways, any of which can be broken on a GPU that the driver calls sound.
 */
import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import {
  elementCount,
  formatShape,
  type NamedTensors,
  type NumericTensor,
  type Shape,
  sameShape,
} from '../tensor/tensor.ts';

/** ONNX keeps images as NCHW and filters as OIHW. TensorFlow keeps them as NHWC and HWIO. */
export type ImageLayout = 'NCHW' | 'NHWC';

/**
 * A runtime's graph of the two. `convolution` is of `images` with `filter`, at stride 1 with no padding, and `product`
 * is of `left` and `right`. All are float32.
 */
export type KnownGraph = (inputs: NamedTensors) => Promise<NamedTensors>;

export const KNOWN_INPUTS = ['images', 'filter', 'left', 'right'] as const;
export const KNOWN_OUTPUTS = ['convolution', 'product'] as const;

const SIDE = 8;
const CHANNELS = 4;
const FILTERS = 8;
const WINDOW = 3;
/** The answers are whole numbers, which TF32 gives exactly, and Winograd's and Fourier's methods nearly. */
const TOLERANCE = 0.05;

type Quadruple = readonly [number, number, number, number];

/** Rejects as `device` if the graph fails or gets either wrong, but as `busy` if it found no memory. */
export async function checkKnownAnswers(layout: ImageLayout, run: KnownGraph, imageCount = 2): Promise<void> {
  // Below, an image is indexed as NCHW and a filter as OIHW, whatever order the runtime keeps them in.
  const imageOrder: Quadruple = layout === 'NCHW' ? [0, 1, 2, 3] : [0, 2, 3, 1];
  const filterOrder: Quadruple = layout === 'NCHW' ? [0, 1, 2, 3] : [2, 3, 1, 0];
  const [pixel, weight, left, right] = [scattered(1), scattered(2), scattered(3), scattered(4)];
  const outputs = await run(
    new Map([
      ['images', tabulate([imageCount, CHANNELS, SIDE, SIDE], pixel, imageOrder)],
      ['filter', tabulate([FILTERS, CHANNELS, WINDOW, WINDOW], weight, filterOrder)],
      ['left', tabulate([16, 32], left)],
      ['right', tabulate([32, 16], right)],
    ]),
  ).catch((cause: unknown) => {
    throw kindOf(cause) === 'busy' ? cause : new TensorlaneError('device', messageOf(cause), { cause });
  });

  const convolved = (image: number, filter: number, y: number, x: number): number =>
    sum(CHANNELS, (channel) =>
      sum(WINDOW, (dy) =>
        sum(WINDOW, (dx) => pixel(image, channel, y + dy, x + dx) * weight(filter, channel, dy, dx)),
      ),
    );
  const side = SIDE - WINDOW + 1;
  compare('convolution', outputs, tabulate([imageCount, FILTERS, side, side], convolved, imageOrder));
  const multiplied = (row: number, column: number): number =>
    sum(32, (at) => left(row, at) * right(at, column));
  compare('product', outputs, tabulate([16, 16], multiplied));
}

function compare(name: (typeof KNOWN_OUTPUTS)[number], outputs: NamedTensors, expected: NumericTensor): void {
  const wrong = (got: string | number, right: string | number): TensorlaneError =>
    new TensorlaneError('device', `a ${name} with a known answer gave ${got} in place of ${right}.`);
  const { shape, data } = outputs.get(name) as NumericTensor;
  if (!sameShape(shape, expected.shape)) throw wrong(formatShape(shape), formatShape(expected.shape));
  for (const [index, value] of (expected.data as Float32Array).entries()) {
    if (!(Math.abs(Number(data[index]) - value) <= TOLERANCE)) throw wrong(Number(data[index]), value);
  }
}

/** Whole numbers from -3 to 3, with no symmetry under which two axes could be confused. */
function scattered(seed: number): (...index: number[]) => number {
  return (...index) => (index.reduce((hash, at) => (hash * hash + 31 * at + 17) % 10_007, seed) % 7) - 3;
}

/** The tensor of `valueAt` each index of `shape`, with its axes stored in `order`. */
function tabulate(
  shape: Shape,
  valueAt: (...index: number[]) => number,
  order: readonly number[] = shape.map((_, axis) => axis),
): NumericTensor {
  const data = new Float32Array(elementCount(shape)).map((_, position) => {
    const index: number[] = [];
    let rest = position;
    for (const axis of order.toReversed()) {
      index[axis] = rest % (shape[axis] as number);
      rest = Math.floor(rest / (shape[axis] as number));
    }
    return valueAt(...index);
  });
  return { dtype: 'float32', shape: order.map((axis) => shape[axis] as number), data };
}

function sum(count: number, term: (index: number) => number): number {
  let total = 0;
  for (let index = 0; index < count; index++) total += term(index);
  return total;
}
