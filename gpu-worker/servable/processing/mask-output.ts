import { invalid, quote } from '../../../contracts/errors.ts';
import { IMAGE_LIMITS } from '../../../contracts/limits.ts';
import { OUTSIDE_CLASS } from '../../../contracts/openapi/model-docs.ts';
import type { MaskStep } from '../../config/processing-config.ts';
import { isFloat, type NumberArray } from '../../tensor/dtype.ts';
import { classPng } from '../../tensor/images/write-png.ts';
import type { Signature } from '../../tensor/signature.ts';
import { formatShape, type NamedTensors, numbersOf, type Shape } from '../../tensor/tensor.ts';
import {
  chooseOutput,
  misfit,
  type OutputStep,
  type Placement,
  type Prepared,
  type StepTensors,
} from './step.ts';

/** How one row of the output is laid out. */
interface Grid {
  readonly height: number;
  readonly width: number;
  readonly channels: number;
  readonly channelsFirst: boolean;
}

/** Gives each row's best class for every pixel, as a PNG that lies over the caller's image. */
export function maskOutput(
  signature: Signature,
  { output, layout, threshold = 0.5 }: MaskStep,
  names: readonly string[] | undefined,
): OutputStep {
  const source = chooseOutput(signature, 'mask', output, ['logits', 'out', 'mask']);

  async function finish([tensor]: StepTensors, { placements }: Prepared): Promise<NamedTensors> {
    const grid = gridOf(tensor.shape, layout);
    const has = `output ${quote(source.name)} is ${formatShape(tensor.shape)}`;
    if (grid === undefined) {
      throw misfit(
        `mask needs [batch,height,width], with or without an axis of up to 255 classes, but ${has}.`,
      );
    }
    if (names && grid.channels > 1 && names.length !== grid.channels) {
      throw misfit(`mask.names has ${names.length} names for ${grid.channels} classes: ${has}.`);
    }
    const values = numbersOf(tensor);
    const size = grid.height * grid.width * grid.channels;
    const data: Uint8Array[] = [];
    for (let row = 0; row < (tensor.shape[0] as number); row++) {
      const scores = values.subarray(row * size, (row + 1) * size);
      const classes =
        grid.channels > 1
          ? bestClasses(scores, grid)
          : singleClasses(scores, isFloat(tensor.dtype), threshold);
      data.push(await draw(classes, grid, placements?.[row] ?? { ...grid, spanX: 1, spanY: 1 }));
    }
    return new Map([['mask_bytes', { dtype: 'string', shape: [data.length], data }]]);
  }

  return {
    gives: 'mask',
    reads: [source.name],
    outputs: [{ name: 'mask_bytes', dtype: 'string', shape: [-1] }],
    finish,
  };
}

function gridOf(shape: Shape, layout: MaskStep['layout']): Grid | undefined {
  const [, a = 0, b = 0, c = 1] = shape;
  if (shape.length !== 3 && shape.length !== 4) return undefined;
  const channelsFirst = shape.length === 4 && (layout ? layout === 'chw' : a !== b && (b === c || a < c));
  const [height, width, channels] = channelsFirst ? [b, c, a] : [a, b, c];
  return channels > OUTSIDE_CLASS ? undefined : { height, width, channels, channelsFirst };
}

function bestClasses(scores: NumberArray, { height, width, channels, channelsFirst }: Grid): Uint8Array {
  const classes = new Uint8Array(height * width);
  const pixelStep = channelsFirst ? 1 : channels;
  const channelStep = channelsFirst ? classes.length : 1;
  for (let pixel = 0; pixel < classes.length; pixel++) {
    let best = -Infinity;
    for (let channel = 0, at = pixel * pixelStep; channel < channels; channel++, at += channelStep) {
      const score = scores[at] as number;
      if (score > best) {
        best = score;
        classes[pixel] = channel;
      }
    }
  }
  return classes;
}

/** One value a pixel is a score if it is a float, and otherwise a class number already. */
function singleClasses(values: NumberArray, areScores: boolean, threshold: number): Uint8Array {
  const classes = new Uint8Array(values.length);
  for (let pixel = 0; pixel < values.length; pixel++) {
    const value = values[pixel] as number;
    if (!areScores && value > OUTSIDE_CLASS)
      throw misfit(`mask holds classes up to 255, but the model gave ${value}.`);
    classes[pixel] = areScores ? Number(value > threshold) : value < 0 ? OUTSIDE_CLASS : value;
  }
  return classes;
}

function draw(classes: Uint8Array, grid: Grid, { width, height, spanX, spanY }: Placement): Promise<Buffer> {
  if (width * height > IMAGE_LIMITS.maskPixels) {
    throw invalid(
      `A mask of ${width}x${height} is over the limit of ${IMAGE_LIMITS.maskPixels} pixels. Send a smaller image.`,
    );
  }
  const columns = cellsUnder(width, spanX, grid.width);
  const rows = cellsUnder(height, spanY, grid.height);
  return classPng(width, height, (pixels, y) => {
    const row = rows[y] as number;
    for (let x = 0; x < width; x++) {
      const column = columns[x] as number;
      pixels[x] = row < 0 || column < 0 ? OUTSIDE_CLASS : (classes[row * grid.width + column] as number);
    }
  });
}

/** Along one axis, the cell of the model's output under the middle of each pixel, or -1. */
function cellsUnder(pixels: number, span: number, cells: number): Int32Array {
  return Int32Array.from({ length: pixels }, (_, pixel) => {
    const cell = Math.floor((0.5 + ((pixel + 0.5) / pixels - 0.5) * span) * cells);
    return cell >= 0 && cell < cells ? cell : -1;
  });
}
