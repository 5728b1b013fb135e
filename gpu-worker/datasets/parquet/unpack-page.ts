import { brotliDecompressSync, gunzipSync } from 'node:zlib';
import type { Compressors } from 'hyparquet';
import { decompressPage } from 'hyparquet/src/datapage.js';
import { readRleBitPackedHybrid } from 'hyparquet/src/encoding.js';
import { getMaxDefinitionLevel, getMaxRepetitionLevel } from 'hyparquet/src/schema.js';
import { readVarInt } from 'hyparquet/src/thrift.js';
import type { ColumnDecoder, PageHeader } from 'hyparquet/src/types.js';
import { compressors, decompressZstd } from 'hyparquet-compressors';
import { checkDeltas } from './check-deltas.ts';
import { checkZstd } from './check-zstd.ts';

/** None of these may unpack without bound. With no entry for Snappy, the library uses its decoder that checks bounds. */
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

/** Writers pad their last run of packed values. */
const MAX_PADDING_VALUES = 4096;

/**
 * A page's bytes as they were before compression, in memory of their own. The library believes the length of each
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
    page.set(
      decompressPage(stored.subarray(levelBytes), size - levelBytes, column.codec, COMPRESSORS),
      levelBytes,
    );
  }
  if (header.type !== 'DICTIONARY_PAGE') checkPage(new DataView(page.buffer), header, v2, column);
  return page;
}

function checkPage(
  view: DataView,
  header: PageHeader,
  v2: PageHeader['data_page_header_v2'],
  { schemaPath, type }: ColumnDecoder,
): void {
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
