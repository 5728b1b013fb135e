import { type FileMetaData, parquetMetadata, parquetSchema } from 'hyparquet';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { Blame } from '../blame.ts';
import { readBytes, type SizedSource } from '../byte-source.ts';
import { overLimit } from '../over-limit.ts';

/** The footer's length, and `PAR1`. */
const TRAILER_BYTES = 8;

export async function readFooter(source: SizedSource): Promise<FileMetaData> {
  const trailer = await readBytes(source, Math.max(0, source.size - TRAILER_BYTES), source.size);
  const length = trailer.toString('latin1', 4) === 'PAR1' ? trailer.readUInt32LE() + TRAILER_BYTES : Infinity;
  if (length > source.size)
    throw new TensorlaneError('invalid', 'The Parquet file is cut short: it has no footer.');
  if (length > FILE_LIMITS.parquetPageBytes)
    throw overLimit('The Parquet footer', FILE_LIMITS.parquetPageBytes);
  const footer = await readBytes(source, source.size - length, source.size);
  try {
    return checked(parquetMetadata(new Uint8Array(footer).buffer, { geoparquet: false }));
  } catch (error) {
    throw new Blame('The Parquet footer').explain(error);
  }
}

/** The library passes on whatever it finds, so what the splitter relies on may be missing. */
function checked(footer: FileMetaData): FileMetaData {
  const isNamed = footer.schema.every(({ name }, index) => index === 0 || typeof name === 'string');
  if (!isNamed || parquetSchema(footer).children.length === 0) throw new Error('a column is missing');
  // A job's plan keeps the schema as JSON, and no field of a sound one has 64 bits.
  if (holdsBigInt(footer.schema)) throw new Error("a column's description is malformed");
  const counts = footer.row_groups.map(({ num_rows }) => num_rows);
  if (![footer.num_rows, ...counts].every((rows) => typeof rows === 'bigint' && rows >= 0n)) {
    throw new Error('a count of rows is missing');
  }
  return footer;
}

function holdsBigInt(value: unknown): boolean {
  return typeof value === 'object' && value !== null
    ? Object.values(value).some(holdsBigInt)
    : typeof value === 'bigint';
}
