/** The sizes, offsets and filter weights of a resize, rounded as the libraries that models are trained with do. */
import { roundHalfToEven } from '../dtype.ts';
import type { ImagePlan } from './image-plan.ts';

/** One side of an upright image, on its way to the same side of the model's input. */
export interface Axis {
  readonly source: number;
  /** After the resize, and before any crop or padding. */
  readonly resized: number;
  readonly fitted: number;
  /** Where the resized image starts in the input: below 0 for a crop, and above for padding. */
  readonly offset: number;
}

/** For each pixel that is kept along an axis, the span of stored pixels that it is a weighted sum of. */
export interface Taps {
  readonly count: number;
  /** The first index and the length of each span. Neither end of a span comes before that of the last one. */
  readonly spans: readonly number[];
  /** The weights of each span, one after another. */
  readonly weights: readonly number[];
}

/**
 * Pillow finds a pixel's nearest source by adding up steps, but in a 16-bit gray image by one product: `nearest-exact`.
 * The two fall on different sides of some edges.
 */
type Interpolation = ImagePlan['interpolation'] | 'nearest-exact';

interface Filter {
  readonly radius: number;
  weight(distance: number): number;
}

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

const FILTERS: Readonly<Record<Exclude<ImagePlan['interpolation'], 'nearest'>, Filter>> = {
  bilinear: { radius: 1, weight: (x) => 1 - x },
  // Keys' cubic, with a = -0.5.
  bicubic: {
    radius: 2,
    weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - x / 2) * x - 4) * x + 2),
  },
  lanczos: { radius: 3, weight: (x) => sinc(x) * sinc(x / 3) },
};

export function axesOf(width: number, height: number, plan: ImagePlan): { x: Axis; y: Axis } {
  const [resizedWidth, resizedHeight] = resizedSize(width, height, plan);
  const [fittedHeight, fittedWidth] = plan.size ?? [resizedHeight, resizedWidth];
  const axis = (source: number, resized: number, fitted: number): Axis => {
    const margin = Math.abs(fitted - resized) / 2;
    const isRoundedDown = plan.resize === 'crop' && plan.cropRounding === 'transformers';
    const whole = isRoundedDown ? Math.floor(margin) : roundHalfToEven(margin);
    return { source, resized, fitted, offset: resized > fitted ? -whole : whole };
  };
  return { x: axis(width, resizedWidth, fittedWidth), y: axis(height, resizedHeight, fittedHeight) };
}

function resizedSize(width: number, height: number, plan: ImagePlan): [width: number, height: number] {
  if (plan.size === undefined) return plan.sides ? withinSides(width, height, plan.sides) : [width, height];
  const [fittedHeight, fittedWidth] = plan.size;
  if (plan.resize === 'stretch') return [fittedWidth, fittedHeight];
  if (plan.resize === 'pad') {
    // Pillow's ImageOps.pad.
    return width / height > fittedWidth / fittedHeight
      ? [fittedWidth, Math.max(1, roundHalfToEven((height / width) * fittedWidth))]
      : [Math.max(1, roundHalfToEven((width / height) * fittedHeight)), fittedHeight];
  }
  const leastWidth = Math.floor(fittedWidth / plan.cropFraction);
  const leastHeight = Math.floor(fittedHeight / plan.cropFraction);
  if (fittedWidth === fittedHeight) {
    // torchvision's Resize of the short side, and transformers' shortest_edge.
    const short = Math.min(width, height);
    return [Math.floor((leastWidth * width) / short), Math.floor((leastHeight * height) / short)];
  }
  // timm's ResizeKeepRatio.
  const scale = Math.min(width / leastWidth, height / leastHeight);
  return [roundHalfToEven(width / scale), roundHalfToEven(height / scale)];
}

/** transformers' shortest_edge with a longest_edge, as DETR has them. */
function withinSides(
  width: number,
  height: number,
  [wanted, longest]: NonNullable<ImagePlan['sides']>,
): [width: number, height: number] {
  const [short, long] = [Math.min(width, height), Math.max(width, height)];
  const exact = (long / short) * wanted > longest ? (longest * short) / long : wanted;
  if (roundHalfToEven(exact) === short) return [width, height];
  const [newShort, newLong] = [Math.max(1, roundHalfToEven(exact)), Math.floor((exact * long) / short)];
  return width < height ? [newShort, newLong] : [newLong, newShort];
}

/** Pillow's order of passes. Samples are rounded and clipped between them, so the order shows in the result. */
export function isHeightFirst(x: Axis, y: Axis): boolean {
  return y.source - y.resized > Math.max(0, 2 * (x.source - x.resized));
}

/** The taps of Pillow's `resize`. Where the axis is stored in reverse, they come in reverse too. */
export function tapsOf(axis: Axis, interpolation: Interpolation, isReversed: boolean): Taps {
  const { source, resized, fitted, offset } = axis;
  const [first, count] = [Math.max(0, -offset), Math.min(resized, fitted)];
  const { spans, weights } =
    interpolation === 'nearest' || interpolation === 'nearest-exact' || source === resized
      ? nearestTaps(source / resized, first, count, interpolation === 'nearest-exact')
      : filterTaps(source, source / resized, first, count, FILTERS[interpolation]);
  if (!isReversed) return { count, spans, weights };

  const reversed: number[] = [];
  for (let at = spans.length - 2; at >= 0; at -= 2) {
    const length = spans[at + 1] as number;
    reversed.push(source - (spans[at] as number) - length, length);
  }
  return { count, spans: reversed, weights: weights.toReversed() };
}

function nearestTaps(scale: number, first: number, count: number, isExact: boolean): Taps {
  const [spans, weights]: [number[], number[]] = [[], []];
  for (let pixel = 0, center = scale / 2; pixel < first + count; pixel++, center += scale) {
    if (pixel < first) continue;
    spans.push(Math.floor(isExact ? (pixel + 0.5) * scale : center), 1);
    weights.push(1);
  }
  return { count, spans, weights };
}

function filterTaps(source: number, scale: number, first: number, count: number, filter: Filter): Taps {
  const { radius, weight } = filter;
  const [spans, weights]: [number[], number[]] = [[], []];
  // In shrinking, the filter is widened to cover every source pixel.
  const spread = Math.max(1, scale);
  for (let pixel = first; pixel < first + count; pixel++) {
    const center = (pixel + 0.5) * scale;
    const start = Math.max(0, Math.floor(center - radius * spread + 0.5));
    const end = Math.min(source, Math.floor(center + radius * spread + 0.5));
    let sum = 0;
    for (let at = start; at < end; at++) {
      const value = weight(Math.abs(at + 0.5 - center) / spread);
      weights.push(value);
      sum += value;
    }
    for (let at = weights.length - (end - start); at < weights.length; at++) (weights[at] as number) /= sum;
    spans.push(start, end - start);
  }
  return { count, spans, weights };
}
