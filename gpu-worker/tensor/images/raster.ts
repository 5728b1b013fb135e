import { invalid, type TensorlaneError } from '../../../contracts/errors.ts';
import { isFloat, type NumberArray, type NumericDType } from '../dtype.ts';

/** An image whose header has been read. Its pixels are decoded a strip at a time, so a large one is never held whole. */
export interface Raster {
  /** As stored, before `orientation`. */
  readonly width: number;
  readonly height: number;
  /** The EXIF value, from 1 to 8. */
  readonly orientation: number;
  /** Samples a pixel: gray, gray and alpha, RGB, or RGB and alpha. Any after the fourth are passed over. */
  readonly bands: number;
  /** Whether the four bands are inks instead. */
  readonly isCmyk?: boolean;
  readonly dtype: NumericDType;

  /** Whole rows, from the top. A strip is valid until the next is asked for. */
  strips(): Iterable<NumberArray>;
  close?(): void;
}

export interface Depth {
  /** The sample that stands for full brightness. */
  readonly white: number;
  /** Whether `white` is only a convention, which samples may pass. */
  readonly isOpenEnded: boolean;
  /** What integer samples are kept within. Floats have none. */
  readonly range?: readonly [least: number, most: number];
}

export function depthOf({ dtype }: Raster): Depth {
  if (dtype === 'uint8') return { white: 255, isOpenEnded: false, range: [0, 255] };
  if (dtype === 'uint16') return { white: 65_535, isOpenEnded: false, range: [0, 65_535] };
  if (isFloat(dtype)) return { white: 1, isOpenEnded: true };
  // Signed and 32-bit samples are Pillow's mode I, in which 255 is white.
  return { white: 255, isOpenEnded: true, range: [-Infinity, Infinity] };
}

export function damaged(reason: string): TensorlaneError {
  return invalid(`The image is damaged or cut short (${reason}).`);
}
