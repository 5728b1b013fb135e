/** The inputs of the models that `make-convolutions.py` writes, and their answer by plain arithmetic. */
import type { InputTensor } from '../../client/binary-tensors.ts';

const SIDE = 8;
const CHANNELS = 4;
const KERNEL_SIDE = 3;
const FILTERS = 8;
const MAP_SIDE = SIDE - KERNEL_SIDE + 1;
const COLUMNS = 4;

const range = (length: number): number[] => Array.from({ length }, (_, at) => at);
const sum = (length: number, term: (at: number) => number): number =>
  range(length).reduce((total, at) => total + term(at), 0);

/** -1, 0 or 1, in no short pattern. Every sum of such products is a small whole number, which TF32 also holds exactly. */
const valueAt = (at: number): number => (((at * at + 7 * at) % 1009) % 3) - 1;

function tensorOf(...shape: number[]): InputTensor {
  const length = shape.reduce((product, size) => product * size);
  return { shape, data: Float32Array.from(range(length), valueAt) };
}

export const CONVOLUTION_INPUTS: Readonly<Record<string, InputTensor>> = {
  image: tensorOf(1, SIDE, SIDE, CHANNELS),
  kernel: tensorOf(KERNEL_SIDE, KERNEL_SIDE, CHANNELS, FILTERS),
  weights: tensorOf(MAP_SIDE * MAP_SIDE * FILTERS, COLUMNS),
};

function feature(row: number, column: number, filter: number): number {
  return sum(KERNEL_SIDE, (down) =>
    sum(KERNEL_SIDE, (across) =>
      sum(CHANNELS, (channel) => {
        const pixel = ((row + down) * SIDE + column + across) * CHANNELS + channel;
        const tap = ((down * KERNEL_SIDE + across) * CHANNELS + channel) * FILTERS + filter;
        return valueAt(pixel) * valueAt(tap);
      }),
    ),
  );
}

const features = range(MAP_SIDE).flatMap((row) =>
  range(MAP_SIDE).flatMap((column) => range(FILTERS).map((filter) => feature(row, column, filter))),
);

export const CONVOLUTION_ANSWER: readonly number[] = range(COLUMNS).map((column) =>
  features.reduce((total, value, row) => total + value * valueAt(row * COLUMNS + column), 0),
);
