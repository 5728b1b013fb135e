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

interface Depth {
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

const ORIENTATION_TAG = 0x0112;
const ENTRY_BYTES = 12;
const LONG_TYPE = 4;

/** Which way up an image is stored, as Pillow's `exif_transpose` finds it: from EXIF, or else from XMP. */
export function orientationOf(exif: Buffer | undefined, xmp: Buffer | undefined): number {
  const value =
    (exif && exifOrientation(exif)) ??
    Number(/tiff:Orientation(?:="|>)(\d)/.exec(xmp?.toString('latin1') ?? '')?.[1]);
  return value >= 1 && value <= 8 ? value : 1;
}

/** Damaged EXIF has no orientation: the pixels beside it are still sound. */
function exifOrientation(exif: Buffer): number | undefined {
  let tiff = exif;
  while (tiff.toString('latin1', 0, 6) === 'Exif\0\0') tiff = tiff.subarray(6);
  const order = tiff.toString('latin1', 0, 2);
  if (order !== 'II' && order !== 'MM') return undefined;
  const read = (at: number, bytes: number): number =>
    at + bytes > tiff.length ? 0 : order === 'II' ? tiff.readUIntLE(at, bytes) : tiff.readUIntBE(at, bytes);

  const directory = read(4, 4);
  for (let entry = 0, entries = read(directory, 2); entry < entries; entry++) {
    const at = directory + 2 + entry * ENTRY_BYTES;
    if (read(at, 2) === ORIENTATION_TAG) return read(at + 8, read(at + 2, 2) === LONG_TYPE ? 4 : 2);
  }
  return undefined;
}
