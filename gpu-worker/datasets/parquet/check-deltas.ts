import { deltaBinaryUnpack } from 'hyparquet/src/delta.js';
import { readVarInt } from 'hyparquet/src/thrift.js';
import type { DataReader } from 'hyparquet/src/types.js';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { overLimit } from '../over-limit.ts';

/**
 * Checks `count` values in one of the delta encodings. A negative size would send the library round the same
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
  if (totalBytes > FILE_LIMITS.parquetPageBytes)
    throw overLimit('A Parquet page', FILE_LIMITS.parquetPageBytes);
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
