/**
 * The parts of hyparquet that are not in its public API, which reading a page at a time needs. No other file imports
 * them, so this is the list to check when its version changes.
 */
export { assembleColumn } from 'hyparquet/src/assemble.js';
export { parquetHeader, readPage } from 'hyparquet/src/column.js';
export { convert, DEFAULT_PARSERS } from 'hyparquet/src/convert.js';
export { decompressPage } from 'hyparquet/src/datapage.js';
export { deltaBinaryUnpack } from 'hyparquet/src/delta.js';
export { readRleBitPackedHybrid } from 'hyparquet/src/encoding.js';
export {
  getMaxDefinitionLevel,
  getMaxRepetitionLevel,
  getTreePath,
  isFlatColumn,
  isMapLike,
} from 'hyparquet/src/schema.js';
export { readVarInt } from 'hyparquet/src/thrift.js';
export type { AsyncPages, ColumnDecoder, DataReader, PageHeader } from 'hyparquet/src/types.js';
