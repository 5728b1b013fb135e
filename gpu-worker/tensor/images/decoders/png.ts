/**
 * What libvips is not asked about a PNG: its orientation, which it finds in fewer places than Pillow, and the pixels
 * of a small plain one, for which its set-up costs more than the decoding.
 */
import { crc32, inflateSync } from 'node:zlib';
import { instantiate } from '../../webassembly.ts';
import { orientationOf, type Raster } from '../raster.ts';

const SIGNATURE_BYTES = 8;
const HEADER_BYTES = 13;
/** Pillow's own limit on the text of one chunk. */
const TEXT_BYTES = 2 ** 20;

const PALETTE_TYPE = 3;
const BANDS_OF_TYPE: Readonly<Record<number, number>> = { 0: 1, 2: 3, [PALETTE_TYPE]: 1, 4: 2, 6: 4 };

/** A chunk's type is four letters, which are compared as one number. */
const [IHDR, PLTE, TRNS, IDAT, IEND, EXIF, TEXT, ZTXT, ITXT] = 'IHDR PLTE tRNS IDAT IEND eXIf tEXt zTXt iTXt'
  .split(' ')
  .map((letters) => Buffer.from(letters).readInt32BE());

interface Exports
  extends Record<'FILE_BYTES' | 'MAX_PIXELS' | 'DEFLATED' | 'PIXELS', { readonly value: number }> {
  readonly memory: WebAssembly.Memory;
  decode(length: number, width: number, height: number, bands: number): number;
}

interface Chunk {
  readonly type: number;
  /** Where its data lies in the file. */
  readonly start: number;
  readonly end: number;
}

interface Decoder extends Pick<Exports, 'decode'> {
  readonly maxFileBytes: number;
  readonly maxPixels: number;
  /** Views of its memory, which never grows. */
  readonly deflated: Uint8Array;
  readonly pixels: Uint8Array;
}

let decoder: Decoder | undefined;

function loadDecoder(): Decoder {
  const { decode, memory, FILE_BYTES, MAX_PIXELS, DEFLATED, PIXELS } = instantiate<Exports>('small-png');
  return {
    decode,
    maxFileBytes: FILE_BYTES.value,
    maxPixels: MAX_PIXELS.value,
    deflated: new Uint8Array(memory.buffer, DEFLATED.value),
    pixels: new Uint8Array(memory.buffer, PIXELS.value),
  };
}

/**
 * Decodes a sound PNG of 8 bits a sample that is not interlaced. Any other is left to libvips.
 * The pixels are valid until the next call.
 */
export function openSmallPng(file: Buffer, maxPixels = Infinity): Raster | undefined {
  decoder ??= loadDecoder();
  if (file.length > decoder.maxFileBytes) return undefined;
  const chunks = chunksOf(file);
  const [header] = chunks;
  if (!header || header.type !== IHDR || header.end - header.start !== HEADER_BYTES) return undefined;
  const [width, height] = [file.readUInt32BE(header.start), file.readUInt32BE(header.start + 4)];
  const [depth, colorType] = [file[header.start + 8], file[header.start + 9] as number];
  const isInterlaced = file[header.start + 12] !== 0;
  const bands = BANDS_OF_TYPE[colorType];
  const area = width * height;
  if (area === 0 || area > Math.min(maxPixels, decoder.maxPixels)) return undefined;
  if (!bands || depth !== 8 || isInterlaced || chunks.at(-1)?.type !== IEND) return undefined;

  let palette: Uint8Array | undefined;
  let length = 0;
  for (const { type, start, end } of chunks) {
    const named = new Uint8Array(file.buffer, file.byteOffset + start - 4, end - start + 4);
    if (type === TRNS || crc32(named) !== file.readUInt32BE(end)) return undefined;
    if (type === PLTE && colorType === PALETTE_TYPE) palette ??= file.subarray(start, end);
    if (type === IDAT) length += file.copy(decoder.deflated, length, start, end);
  }
  if ((colorType === PALETTE_TYPE && !palette) || !decoder.decode(length, width, height, bands))
    return undefined;
  const samples = decoder.pixels.subarray(0, area * bands);
  const pixels = palette ? lookUp(samples, palette) : samples;
  const orientation = pngOrientation(file, chunks);
  return { width, height, orientation, bands: palette ? 3 : bands, dtype: 'uint8', strips: () => [pixels] };
}

export function pngOrientation(file: Buffer, chunks: readonly Chunk[] = chunksOf(file)): number {
  let [exif, profile, xmp]: [Buffer?, Chunk?, Chunk?] = [];
  for (const chunk of chunks) {
    if (chunk.type === EXIF) exif = file.subarray(chunk.start, chunk.end);
    if (chunk.type !== TEXT && chunk.type !== ZTXT && chunk.type !== ITXT) continue;
    profile = afterKeyword(file, chunk, 'Raw profile type exif\0') ?? profile;
    xmp = afterKeyword(file, chunk, 'XML:com.adobe.xmp\0') ?? xmp;
  }
  // ImageMagick writes EXIF as three lines of heading, and then hexadecimal.
  const lines = textOf(file, profile)?.toString('latin1').split('\n');
  exif ??= lines && Buffer.from(lines.slice(3).join(''), 'hex');
  return orientationOf(exif, textOf(file, xmp));
}

function chunksOf(file: Buffer): Chunk[] {
  const chunks: Chunk[] = [];
  for (let start = SIGNATURE_BYTES + 8; start + 4 <= file.length; ) {
    const end = start + file.readUInt32BE(start - 8);
    if (end + 4 > file.length) break;
    const type = file.readInt32BE(start - 4);
    chunks.push({ type, start, end });
    if (type === IEND) break;
    start = end + 12;
  }
  return chunks;
}

function afterKeyword(file: Buffer, chunk: Chunk, keyword: string): Chunk | undefined {
  const start = chunk.start + keyword.length;
  return file.toString('latin1', chunk.start, start) === keyword ? { ...chunk, start } : undefined;
}

/** The text of a chunk whose keyword has been passed. Text that cannot be inflated is none. */
function textOf(file: Buffer, chunk: Chunk | undefined): Buffer | undefined {
  if (chunk === undefined) return undefined;
  const data = file.subarray(chunk.start, chunk.end);
  if (chunk.type === TEXT || (chunk.type === ITXT && data[0] === 0)) return data;
  // In iTXt, two flags and two names that end in zero come first. In zTXt, one flag does.
  const start = chunk.type === ITXT ? data.indexOf(0, data.indexOf(0, 2) + 1) + 1 : 1;
  try {
    return inflateSync(data.subarray(start), { maxOutputLength: TEXT_BYTES });
  } catch {
    return undefined;
  }
}

function lookUp(indexes: Uint8Array, palette: Uint8Array): Uint8Array {
  const samples = Buffer.allocUnsafe(indexes.length * 3);
  for (let at = 0; at < indexes.length; at++) {
    for (let band = 0; band < 3; band++)
      samples[at * 3 + band] = palette[(indexes[at] as number) * 3 + band] ?? 0;
  }
  return samples;
}
