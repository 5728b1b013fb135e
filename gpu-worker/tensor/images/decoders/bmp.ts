/** Decodes BMP, which libvips cannot. */
import { invalid } from '../../../../contracts/errors.ts';
import { damaged, type Raster } from '../raster.ts';

const FILE_HEADER_BYTES = 14;
/** OS/2's header has sizes of 16 bits, no compression, and palette entries of three bytes. */
const OS2_HEADER_BYTES = 12;
const MASKS_AT = 54;
const [UNCOMPRESSED, RLE8, RLE4, BIT_FIELDS] = [0, 1, 2, 3];
const [END_OF_ROW, END_OF_IMAGE, SKIP] = [0, 1, 2];

interface Bitmap {
  readonly width: number;
  readonly height: number;
  readonly bits: number;
  readonly compression: number;
  /** The bits of red, green, blue and alpha. Where there is a palette, they are those of its entries. */
  readonly masks: readonly number[];
  readonly palette?: readonly number[];
  readonly pixels: Buffer;
}

export function openBmp(file: Buffer): Raster {
  const read = (at: number, bytes: number): number => {
    if (at + bytes > file.length) throw damaged('it ends inside its header');
    return file.readUIntLE(at, bytes);
  };
  const headerBytes = read(FILE_HEADER_BYTES, 4);
  const isOs2 = headerBytes === OS2_HEADER_BYTES;
  const [width, signedHeight, bits, compression, colors] = isOs2
    ? [read(18, 2), read(20, 2), read(24, 2), UNCOMPRESSED, 0]
    : [read(18, 4), read(22, 4) | 0, read(28, 2), read(30, 4), read(46, 4)];
  if (width === 0 || signedHeight === 0) throw damaged('it has no pixels');
  const compressions = bits > 8 ? [UNCOMPRESSED, BIT_FIELDS] : [UNCOMPRESSED, bits === 8 ? RLE8 : RLE4];
  if (![1, 4, 8, 16, 24, 32].includes(bits) || !compressions.includes(compression)) {
    throw invalid(
      `This BMP has ${bits} bits a pixel and compression ${compression}, for which there is no decoder. Save it as PNG.`,
    );
  }

  const stated = compression === BIT_FIELDS ? [0, 4, 8, 12].slice(0, headerBytes >= 56 ? 4 : 3) : [];
  const [red = 0, green = 0, blue = 0, alpha = 0] = stated.map((at) => read(MASKS_AT + at, 4));
  const usual = bits === 16 ? [0x7c00, 0x3e0, 0x1f] : [0xff0000, 0xff00, 0xff];
  const masks = red || green || blue ? [red, green, blue, ...(alpha ? [alpha] : [])] : usual;

  const paletteAt = FILE_HEADER_BYTES + headerBytes;
  const entryBytes = isOs2 ? 3 : 4;
  const entries = bits > 8 ? 0 : colors || 2 ** bits;
  const entry = (_: unknown, index: number): number => read(paletteAt + index * entryBytes, 3);
  const palette = bits > 8 ? undefined : Array.from({ length: Math.min(entries, 256) }, entry);
  // Some writers leave the palette out of the pixels' offset.
  const offset = read(10, 4) > paletteAt ? read(10, 4) : paletteAt + entries * entryBytes;
  const height = Math.abs(signedHeight);
  const bitmap = { width, height, bits, compression, masks, palette, pixels: file.subarray(offset) };
  // Rows are given in the file's order, which is from the bottom up (orientation 4) unless the height is negative.
  const orientation = signedHeight < 0 ? 1 : 4;
  return { width, height, orientation, bands: masks.length, dtype: 'uint8', strips: () => rowsOf(bitmap) };
}

function* rowsOf(bitmap: Bitmap): Generator<Uint8Array> {
  const { width, height, masks, palette, compression } = bitmap;
  const hasRuns = compression === RLE8 || compression === RLE4;
  const [pixels, bits] = hasRuns ? [expandRuns(bitmap), 8] : [bitmap.pixels, bitmap.bits];
  const rowBytes = Math.ceil((width * bits) / 8);
  const stride = hasRuns ? rowBytes : Math.ceil(rowBytes / 4) * 4;
  if (pixels.length < stride * (height - 1) + rowBytes) throw damaged('its last rows are missing');

  const shifts = masks.map((mask) => 31 - Math.clz32(mask & -mask));
  const whites = masks.map((mask, band) => mask >>> (shifts[band] as number));
  const row = new Uint8Array(width * masks.length);
  for (let start = 0; start < stride * height; start += stride) {
    for (let x = 0, to = 0; x < width; x++) {
      const at = start + ((x * bits) >> 3);
      const color = palette
        ? (palette[((pixels[at] as number) >> (8 - bits - ((x * bits) & 7))) & ((1 << bits) - 1)] ?? 0)
        : pixels.readUIntLE(at, bits >> 3);
      for (let band = 0; band < masks.length; band++) {
        const white = whites[band] as number;
        row[to++] = (((color >>> (shifts[band] as number)) & white) * 255) / white;
      }
    }
    yield row;
  }
}

/** The palette index of each pixel of a run-length image. Pixels that it skips have index 0. */
function expandRuns({ width, height, compression, pixels }: Bitmap): Buffer {
  const indexes = Buffer.alloc(width * height);
  const perByte = compression === RLE4 ? 2 : 1;
  let [at, x, y] = [0, 0, 0];
  const next = (): number => {
    if (at >= pixels.length) throw damaged('its last rows are missing');
    return pixels[at++] as number;
  };
  const put = (byte: number, nth: number): void => {
    if (x < width) indexes[y * width + x++] = perByte === 1 ? byte : nth % 2 ? byte & 15 : byte >> 4;
  };

  while (y * width + x < indexes.length) {
    const [count, code] = [next(), next()];
    if (count > 0) for (let n = 0; n < count; n++) put(code, n);
    else if (code === END_OF_ROW) [x, y] = [0, y + 1];
    else if (code === END_OF_IMAGE) break;
    else if (code === SKIP) [x, y] = [x + next(), y + next()];
    else {
      for (let n = 0, byte = 0; n < code; n++) {
        if (n % perByte === 0) byte = next();
        put(byte, n);
      }
      at += at % 2;
    }
  }
  return indexes;
}
