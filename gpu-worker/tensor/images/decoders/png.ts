/**
 * What libvips is not asked about a PNG: its orientation, which it finds in fewer places than Pillow, and the pixels
 * of a small plain one, for which its set-up costs several times more than the decoding.
 */
import { crc32, inflateSync } from 'node:zlib';
import { messageOf } from '../../../../contracts/errors.ts';
import { damaged, orientationOf, type Raster } from '../raster.ts';

const SIGNATURE_BYTES = 8;
const HEADER_BYTES = 13;
/** Pillow's own limit on the text of one chunk. */
const TEXT_BYTES = 2 ** 20;

const PALETTE_TYPE = 3;
const BANDS_OF_TYPE: Readonly<Record<number, number>> = { 0: 1, 2: 3, [PALETTE_TYPE]: 1, 4: 2, 6: 4 };

interface Chunk {
  readonly type: string;
  /** Where its data lies in the file. */
  readonly start: number;
  readonly end: number;
}

/** Opens a PNG of 8 bits a sample that is not interlaced. Any other, and any damaged one, is left to libvips. */
export function openPlainPng(file: Buffer): Raster | undefined {
  const chunks = [...chunksOf(file)];
  const [header] = chunks;
  if (header?.type !== 'IHDR' || header.end - header.start !== HEADER_BYTES) return undefined;
  const [width, height] = [file.readUInt32BE(header.start), file.readUInt32BE(header.start + 4)];
  const [depth, type] = [file[header.start + 8], file[header.start + 9] as number];
  const isInterlaced = file[header.start + 12] !== 0;
  const bands = BANDS_OF_TYPE[type] ?? 0;
  const isPlain = depth === 8 && !isInterlaced && width > 0 && height > 0;
  const isWhole = chunks.at(-1)?.type === 'IEND' && chunks.every((chunk) => isIntact(file, chunk));
  if (!bands || !isPlain || !isWhole || chunks.some(({ type }) => type === 'tRNS')) return undefined;

  const dataOf = (wanted: string): Buffer[] =>
    chunks.filter(({ type }) => type === wanted).map(({ start, end }) => file.subarray(start, end));
  const [palette] = type === PALETTE_TYPE ? dataOf('PLTE') : [];
  if (type === PALETTE_TYPE && !palette) return undefined;
  function strips(): Uint8Array[] {
    const rows = inflateRows(Buffer.concat(dataOf('IDAT')), (width * bands + 1) * height);
    const samples = unfilter(rows, width * bands, height, bands);
    return [palette ? lookUp(samples, palette) : samples];
  }
  const orientation = pngOrientation(file, chunks);
  return { width, height, orientation, bands: palette ? 3 : bands, dtype: 'uint8', strips };
}

export function pngOrientation(file: Buffer, chunks: Iterable<Chunk> = chunksOf(file)): number {
  let exif: Buffer | undefined;
  const texts = new Map<string, Chunk>();
  for (const chunk of chunks) {
    if (chunk.type === 'eXIf') exif = file.subarray(chunk.start, chunk.end);
    if (!['tEXt', 'zTXt', 'iTXt'].includes(chunk.type)) continue;
    const start = file.toString('latin1', chunk.start, chunk.start + 22);
    const [, keyword] = /^(Raw profile type exif|XML:com\.adobe\.xmp)\0/.exec(start) ?? [];
    if (keyword) texts.set(keyword, { ...chunk, start: chunk.start + keyword.length + 1 });
  }
  // ImageMagick writes EXIF as three lines of heading, and then hexadecimal.
  const profile = textOf(file, texts.get('Raw profile type exif'));
  exif ??= profile && Buffer.from(profile.toString('latin1').split('\n').slice(3).join(''), 'hex');
  return orientationOf(exif, textOf(file, texts.get('XML:com.adobe.xmp')));
}

function* chunksOf(file: Buffer): Generator<Chunk> {
  for (let start = SIGNATURE_BYTES + 8; start + 4 <= file.length; ) {
    const end = start + file.readUInt32BE(start - 8);
    if (end + 4 > file.length) return;
    const type = file.toString('latin1', start - 4, start);
    yield { type, start, end };
    if (type === 'IEND') return;
    start = end + 12;
  }
}

function isIntact(file: Buffer, { start, end }: Chunk): boolean {
  return crc32(file.subarray(start - 4, end)) === file.readUInt32BE(end);
}

/** The text of a chunk whose keyword has been passed. Text that cannot be inflated is none. */
function textOf(file: Buffer, chunk: Chunk | undefined): Buffer | undefined {
  if (chunk === undefined) return undefined;
  const data = file.subarray(chunk.start, chunk.end);
  if (chunk.type === 'tEXt' || (chunk.type === 'iTXt' && data[0] === 0)) return data;
  // In iTXt, two flags and two names that end in zero come first. In zTXt, one flag does.
  const start = chunk.type === 'iTXt' ? data.indexOf(0, data.indexOf(0, 2) + 1) + 1 : 1;
  try {
    return inflateSync(data.subarray(start), { maxOutputLength: TEXT_BYTES });
  } catch {
    return undefined;
  }
}

function inflateRows(deflated: Buffer, length: number): Buffer {
  let rows: Buffer;
  try {
    // A chunk of this size is filled in one call. Some encoders write spare bytes after the last row.
    rows = inflateSync(deflated, { chunkSize: length + 64, maxOutputLength: length + TEXT_BYTES });
  } catch (error) {
    throw damaged(messageOf(error));
  }
  if (rows.length < length) throw damaged('its last rows are missing');
  return rows;
}

/** Each row starts with the number of its filter, and holds each sample's difference from what that predicts. */
function unfilter(rows: Uint8Array, rowBytes: number, height: number, bands: number): Uint8Array {
  // A row of zeros stands above the first.
  const samples = Buffer.allocUnsafe(rowBytes * (height + 1)).fill(0, 0, rowBytes);
  for (let from = 0, to = rowBytes; to < samples.length; ) {
    const filter = rows[from++] as number;
    if (filter > 4) throw damaged(`a row has the unknown filter ${filter}`);
    for (let x = 0; x < rowBytes; x++, from++, to++) {
      const left = x < bands ? 0 : (samples[to - bands] as number);
      const above = samples[to - rowBytes] as number;
      let predicted = 0;
      if (filter === 1) predicted = left;
      else if (filter === 2) predicted = above;
      else if (filter === 3) predicted = (left + above) >> 1;
      else if (filter === 4)
        predicted = paeth(left, above, x < bands ? 0 : (samples[to - rowBytes - bands] as number));
      samples[to] = (rows[from] as number) + predicted;
    }
  }
  return samples.subarray(rowBytes);
}

function paeth(left: number, above: number, corner: number): number {
  const fromLeft = Math.abs(above - corner);
  const fromAbove = Math.abs(left - corner);
  const fromCorner = Math.abs(left + above - 2 * corner);
  if (fromLeft <= fromAbove && fromLeft <= fromCorner) return left;
  return fromAbove <= fromCorner ? above : corner;
}

function lookUp(indexes: Uint8Array, palette: Uint8Array): Uint8Array {
  const samples = Buffer.allocUnsafe(indexes.length * 3);
  for (let at = 0; at < indexes.length; at++) {
    for (let band = 0; band < 3; band++)
      samples[at * 3 + band] = palette[(indexes[at] as number) * 3 + band] ?? 0;
  }
  return samples;
}
