import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';

/** Where Debian's `dataset-fashion-mnist` package puts the data set, unless `FASHION_MNIST_DIR` says otherwise. */
export const FASHION_MNIST_DIR: string = process.env.FASHION_MNIST_DIR ?? '/usr/share/datasets/fashion-mnist';

const SIDE = 28;

export interface LabelledImage {
  /** 28 rows of 28 grey levels. */
  readonly pixels: Uint8Array;
  readonly label: number;
}

/** The 10,000 test images. */
export function readTestImages(): LabelledImage[] {
  const pixels = readIdx('t10k-images-idx3-ubyte.gz', 16);
  return Array.from(readIdx('t10k-labels-idx1-ubyte.gz', 8), (label, index) => ({
    label,
    pixels: pixels.subarray(index * SIDE * SIDE, (index + 1) * SIDE * SIDE),
  }));
}

/** An image as the models take it: shape [28,28,1], pixels / 255. */
export function toInstance({ pixels }: LabelledImage): number[][][] {
  return Array.from({ length: SIDE }, (_, row) =>
    Array.from(pixels.subarray(row * SIDE, (row + 1) * SIDE), (grey) => [grey / 255]),
  );
}

export function bestClass(scores: readonly number[]): number {
  return scores.indexOf(Math.max(...scores));
}

function readIdx(file: string, headerBytes: number): Buffer {
  return gunzipSync(readFileSync(join(FASHION_MNIST_DIR, file))).subarray(headerBytes);
}
