import { TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';

const MiB = 2 ** 20;

/** What the readers of data files refuse to go past. A file itself may be of any size. */
export const FILE_LIMITS = {
  /** One line, row, image or request: whatever could be sent live. */
  recordBytes: LIMITS.requestBytes,
  /** A quoted cell that holds line breaks. Past this, its opening quote is taken for a stray one. */
  quotedLinesBytes: 4 * MiB,
  /** Files in one archive. */
  archiveEntries: 10_000_000,
  /** Layers of gzip and archives around one file. */
  wrappings: 4,
  /** Unpacked bytes for each packed one, past the first `recordBytes`. One layer of Deflate cannot pass 1,032. */
  growth: 2000,
  /** A file that cannot be read in one pass, when it also cannot be read by ranges: piped or gzipped Parquet. */
  heldBytes: 1024 * MiB,
  /** A Parquet page or footer, after decompression. */
  parquetPageBytes: 1024 * MiB,
} as const;

export function overLimit(what: string, maxBytes: number): TensorlaneError {
  return new TensorlaneError('too-large', `${what} is over the limit of ${maxBytes / MiB} MiB.`);
}
