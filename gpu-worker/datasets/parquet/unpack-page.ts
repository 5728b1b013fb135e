/** Decompressing a Parquet page, with the checks that keep a damaged one from taking all memory or time. */

import { brotliDecompressSync, gunzipSync } from 'node:zlib';
import type { Compressors } from 'hyparquet';
import { compressors, decompressZstd } from 'hyparquet-compressors';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { asBuffer, checkSize } from '../byte-source.ts';
import {
  type ColumnDecoder,
  type DataReader,
  decompressPage,
  deltaBinaryUnpack,
  getMaxDefinitionLevel,
  getMaxRepetitionLevel,
  type PageHeader,
  readRleBitPackedHybrid,
  readVarInt,
} from './hyparquet.ts';

/** None of these may unpack without bound. With no entry for Snappy, hyparquet uses its decoder that checks bounds. */
const COMPRESSORS: Compressors = {
  ...compressors,
  SNAPPY: undefined,
  GZIP: (bytes, size) => gunzipSync(bytes, { maxOutputLength: size || 1 }),
  BROTLI: (bytes, size) => brotliDecompressSync(bytes, { maxOutputLength: size || 1 }),
  ZSTD: (bytes, size) => {
    checkZstd(bytes, size);
    return decompressZstd(bytes);
  },
};

// Zstandard's frames, as RFC 8878 has them.
const FRAME_MAGIC = 0xfd2fb528;
/** Without its last four bits, which may be anything. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const BLOCK_BYTES = 128 * 1024;
/** The most that Zstandard's own decoder accepts by default. */
const WINDOW_BYTES = 2 ** 27;
const [RUN_BLOCK, COMPRESSED_BLOCK] = [1, 2];

/** Writers pad their last run of packed values. */
const MAX_PADDING_VALUES = 4096;

/**
 * A page's bytes as they were before compression, in memory of their own. hyparquet believes the length of each
 * run in a page, so one damaged byte would hold the event loop for minutes. They are checked here first.
 */
export function unpackPage(stored: Uint8Array, header: PageHeader, column: ColumnDecoder): Uint8Array {
  const size = header.uncompressed_page_size;
  const v2 = header.type === 'DATA_PAGE_V2' ? header.data_page_header_v2 : undefined;
  const levelBytes = v2 ? v2.repetition_levels_byte_length + v2.definition_levels_byte_length : 0;
  const page = new Uint8Array(size);
  const isCompressed = size > levelBytes && v2?.is_compressed !== false;
  page.set(isCompressed ? stored.subarray(0, levelBytes) : stored.subarray(0, size));
  if (isCompressed) {
    const values = decompressPage(stored.subarray(levelBytes), size - levelBytes, column.codec, COMPRESSORS);
    page.set(values, levelBytes);
  }
  if (header.type !== 'DICTIONARY_PAGE') checkPage(new DataView(page.buffer), header, column);
  return page;
}

function checkPage(view: DataView, header: PageHeader, { schemaPath, type }: ColumnDecoder): void {
  const v2 = header.type === 'DATA_PAGE_V2' ? header.data_page_header_v2 : undefined;
  const { num_values: values = 0, encoding = '' } = v2 ?? header.data_page_header ?? {};
  if (v2 && v2.num_nulls > values) throw new Error('a page has more nulls than values');

  const maxDefinition = getMaxDefinitionLevel(schemaPath);
  let at = 0;
  /** Definition levels come after repetition levels. */
  let lastLevels = 0;
  for (const [maxLevel, statedBytes] of [
    [getMaxRepetitionLevel(schemaPath), v2?.repetition_levels_byte_length],
    [maxDefinition, v2?.definition_levels_byte_length],
  ] as const) {
    if (maxLevel === 0) continue;
    lastLevels = at;
    const start = statedBytes === undefined ? at + 4 : at;
    checkRuns(view, start, 32 - Math.clz32(maxLevel), values);
    at = start + (statedBytes ?? view.getUint32(at, true));
  }
  if (encoding.startsWith('DELTA')) {
    const count = v2 ? values - v2.num_nulls : countDefined(view, lastLevels, maxDefinition, values);
    checkDeltas({ view, offset: at }, encoding, count);
  }
  if (!/RLE|DICTIONARY/.test(encoding) || at >= view.byteLength) return;
  if (v2 ? encoding === 'RLE' : type === 'BOOLEAN') checkRuns(view, at + 4, 1, values);
  else checkRuns(view, at + 1, view.getUint8(at), values);
}

/** A page of version 1 says how many of its values are not null only in its definition levels. */
function countDefined(view: DataView, offset: number, maxLevel: number, values: number): number {
  if (maxLevel === 0) return values;
  const levels = new Uint8Array(values);
  readRleBitPackedHybrid({ view, offset }, 32 - Math.clz32(maxLevel), levels);
  return levels.reduce((count, level) => count + Number(level === maxLevel), 0);
}

/** A run is one value repeated, or groups of eight packed ones. */
function checkRuns(view: DataView, offset: number, bitWidth: number, values: number): void {
  const reader = { view, offset };
  for (let seen = 0; seen < values && reader.offset < view.byteLength; ) {
    const header = readVarInt(reader);
    const [isPacked, length] = [header & 1, header >>> 1];
    seen += isPacked ? length * 8 : length;
    if (seen > values + MAX_PADDING_VALUES || bitWidth > 32) throw new Error('a run is longer than its page');
    reader.offset += isPacked ? Math.max(1, length * bitWidth) : Math.ceil(bitWidth / 8);
  }
}

/**
 * Checks `count` values in one of the delta encodings. A negative size would send hyparquet round the same
 * bytes again, and it makes up whatever a string's length claims beyond the page.
 */
export function checkDeltas(reader: DataReader, encoding: string, count: number): void {
  if (count === 0) return;
  if (encoding === 'DELTA_BINARY_PACKED') {
    checkBlockSizes(reader);
    return;
  }
  const prefixes = encoding === 'DELTA_BYTE_ARRAY' ? readLengths(reader, count) : undefined;
  const suffixes = readLengths(reader, count);
  let bytesLeft = reader.view.byteLength - reader.offset;
  let previousBytes = 0;
  let totalBytes = 0;
  for (let index = 0; index < count; index++) {
    const prefix = prefixes?.[index] ?? 0;
    const suffix = suffixes[index] ?? 0;
    bytesLeft -= suffix;
    if (prefix < 0 || prefix > previousBytes || suffix < 0 || bytesLeft < 0) {
      throw new Error('a string has an impossible length');
    }
    previousBytes = prefix + suffix;
    totalBytes += previousBytes;
  }
  checkSize('A Parquet page', totalBytes, FILE_LIMITS.parquetPageBytes);
}

function readLengths(reader: DataReader, count: number): Int32Array {
  checkBlockSizes(reader);
  const lengths = new Int32Array(count);
  deltaBinaryUnpack(reader, count, lengths);
  return lengths;
}

/** Leaves `reader` where it is. */
function checkBlockSizes({ view, offset }: DataReader): void {
  const reader = { view, offset };
  const blockValues = readVarInt(reader);
  const miniblocks = readVarInt(reader);
  if (blockValues <= 0 || miniblocks <= 0 || blockValues % (miniblocks * 8) !== 0) {
    throw new Error('a block of deltas has an impossible size');
  }
}

/**
 * The Zstandard decoder takes as much memory as a frame asks for, and cannot be told where to stop. So the headers of
 * the frames and their blocks, laid out as in RFC 8878, are first held to the `size` that the page states.
 */
export function checkZstd(stored: Uint8Array, size: number): void {
  const bytes = asBuffer(stored);
  let statedBytes = 0;
  let plainBytes = 0;
  let compressedBlocks = 0;
  for (let at = 0; at < bytes.length; ) {
    const magic = bytes.readUInt32LE(at);
    if (magic >>> 4 === SKIPPABLE_MAGIC) {
      at += 8 + bytes.readUInt32LE(at + 4);
      continue;
    }
    if (magic !== FRAME_MAGIC) throw new Error('a page is not Zstandard');
    const frame = readFrameHeader(bytes, at + 4);
    if (frame.windowBytes > WINDOW_BYTES) throw new Error('a Zstandard frame asks for too large a window');
    statedBytes += frame.contentBytes;
    at = frame.end;
    for (let isLast = false; !isLast; ) {
      const header = bytes.readUIntLE(at, 3);
      const [type, length] = [(header >> 1) & 3, header >> 3];
      isLast = (header & 1) === 1;
      if (type === COMPRESSED_BLOCK) compressedBlocks++;
      else plainBytes += length;
      at += 3 + (type === RUN_BLOCK ? 1 : length);
    }
    at += frame.checksumBytes;
  }
  if (Math.max(statedBytes, plainBytes) > size) throw new Error('a page unpacks to more than it states');
  // Only unpacking tells the size of a compressed block, so each counts as a full one.
  checkSize(
    'A Parquet page',
    plainBytes + (compressedBlocks - 1) * BLOCK_BYTES,
    FILE_LIMITS.parquetPageBytes,
  );
}

/** A size that the frame leaves out is 0. */
interface FrameHeader {
  readonly windowBytes: number;
  readonly contentBytes: number;
  readonly checksumBytes: number;
  readonly end: number;
}

function readFrameHeader(bytes: Buffer, start: number): FrameHeader {
  const flags = bytes.readUInt8(start);
  const [sizeFlag, singleSegment, dictionaryFlag] = [flags >> 6, (flags >> 5) & 1, flags & 3];
  const window = bytes.readUInt8(start + 1);
  const sizeStart = start + 2 - singleSegment + (dictionaryFlag === 3 ? 4 : dictionaryFlag);
  const end = sizeStart + (sizeFlag === 0 ? singleSegment : 2 ** sizeFlag);
  const written = bytes.subarray(sizeStart, end).reduceRight((value, byte) => value * 256 + byte, 0);
  return {
    windowBytes: singleSegment ? 0 : 2 ** (10 + (window >> 3)) * (1 + (window & 7) / 8),
    contentBytes: written + (sizeFlag === 1 ? 256 : 0),
    checksumBytes: flags & 4,
    end,
  };
}
