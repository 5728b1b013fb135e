import type { ColumnMetaData, DecodedArray, SchemaTree } from 'hyparquet';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { type ByteCursor, checkSize } from '../byte-source.ts';
import {
  type AsyncPages,
  type ColumnDecoder,
  convert,
  DEFAULT_PARSERS,
  getMaxDefinitionLevel,
  isFlatColumn,
  type PageHeader,
  parquetHeader,
  readPage,
} from './hyparquet.ts';
import { asStored } from './schema.ts';
import { unpackPage } from './unpack-page.ts';

const NO_LEVELS = new Uint8Array(0);
const MAX_HEADER_BYTES = 2 ** 24;

/**
 * Reads one leaf column of one row group, a page at a time. hyparquet's own reader decodes a whole column
 * chunk at once, and a row group as pandas writes it can hold gigabytes.
 */
export class ColumnPages {
  private readonly decoder: ColumnDecoder;
  private readonly isFlat: boolean;
  private readonly maxDefinition: number;
  private readonly valueCount: number;
  private dictionary?: DecodedArray;
  private values: DecodedArray = [];
  private definitions: Uint8Array = NO_LEVELS;
  private repetitions: Uint8Array = NO_LEVELS;
  /** Entries in the page, and the next entry and value to give. A null or an empty list is an entry too. */
  private entries = 0;
  private entry = 0;
  private value = 0;

  /** With `physical`, values are as stored: a timestamp is its integer, and text is its bytes. */
  constructor(
    private readonly cursor: ByteCursor,
    { type, codec, path_in_schema, num_values }: ColumnMetaData,
    schemaPath: SchemaTree[],
    physical: boolean,
  ) {
    const { element } = schemaPath.at(-1) as SchemaTree;
    // Text goes to the model as bytes.
    const isStored = physical || element.converted_type === 'UTF8';
    const read = isStored ? asStored({ ...element, type }) : { ...element, type };
    this.decoder = {
      type: read.type ?? type,
      codec,
      schemaPath,
      pathInSchema: path_in_schema,
      element: read,
      parsers: DEFAULT_PARSERS,
      utf8: false,
    };
    this.valueCount = Number(num_values);
    this.isFlat = isFlatColumn(schemaPath);
    this.maxDefinition = getMaxDefinitionLevel(schemaPath);
  }

  /** The next rows. A flat column gives their values, and a nested one also the levels to assemble them by. */
  async take(rows: number): Promise<AsyncPages> {
    const data: DecodedArray[] = [];
    const definitions: Uint8Array[] = [];
    const repetitions: Uint8Array[] = [];
    let left = rows;
    // A row of a list may go on in the next page.
    while (left > 0 || (this.repetitions.length > 0 && this.entry === this.entries)) {
      if (this.entry === this.entries && !(await this.readDataPage())) break;
      const { entry, value } = this;
      left -= this.advance(left);
      data.push(this.values.slice(value, this.value));
      definitions.push(this.definitions.subarray(entry, this.entry));
      repetitions.push(this.repetitions.subarray(entry, this.entry));
    }
    if (left > 0) throw new Error('a column has fewer rows than its row group');
    const [definitionLevels, repetitionLevels] = [Buffer.concat(definitions), Buffer.concat(repetitions)];
    return { skipped: 0, data, definitionLevels, repetitionLevels };
  }

  async skip(rows: number, step: number): Promise<void> {
    let left = rows;
    while (left > 0 && this.entry === this.entries) {
      const { header, headerBytes } = await this.peekHeader();
      const pageRows =
        header.data_page_header_v2?.num_rows ??
        (this.isFlat ? header.data_page_header?.num_values : undefined);
      if (header.type === 'DICTIONARY_PAGE') await this.readPage();
      else if (pageRows === undefined || pageRows > left) break;
      else {
        await this.cursor.take(headerBytes + header.compressed_page_size);
        left -= pageRows;
      }
    }
    for (; left > 0; left -= step) await this.take(Math.min(left, step));
  }

  /** Passes up to `rows` rows of this page, and says how many began. */
  private advance(rows: number): number {
    const { definitions, repetitions, maxDefinition, entries } = this;
    let { entry, value } = this;
    let begun = 0;
    for (; entry < entries; entry++) {
      if (repetitions.length === 0 || repetitions[entry] === 0) {
        if (begun === rows) break;
        begun++;
      }
      if (definitions.length === 0 || definitions[entry] === maxDefinition) value++;
    }
    this.entry = entry;
    this.value = value;
    return begun;
  }

  private async readDataPage(): Promise<boolean> {
    while (this.entry === this.entries) {
      if ((await this.cursor.peek(1)).length === 0) return false;
      await this.readPage();
    }
    return true;
  }

  private async readPage(): Promise<void> {
    const { header, headerBytes } = await this.peekHeader();
    await this.cursor.take(headerBytes);
    const stored = await this.cursor.take(header.compressed_page_size);
    if (stored.length < header.compressed_page_size) throw new Error('a page runs past its column');
    const bytes = unpackPage(stored, header, this.decoder);
    const page = readPage(
      { view: new DataView(bytes.buffer), offset: 0 },
      { ...header, compressed_page_size: bytes.length },
      { ...this.decoder, codec: 'UNCOMPRESSED' },
      this.dictionary,
      0,
    );
    if (header.type === 'DICTIONARY_PAGE') {
      this.dictionary = convert(page.data ?? [], this.decoder);
      return;
    }
    this.values = page.data ?? [];
    this.definitions = (page.definitionLevels ?? NO_LEVELS) as Uint8Array;
    this.repetitions = (page.repetitionLevels ?? NO_LEVELS) as Uint8Array;
    this.entries = this.definitions.length || this.values.length;
    this.entry = this.value = 0;
  }

  /** A header does not say how long it is, and its statistics can make it long. */
  private async peekHeader(): Promise<{ header: PageHeader; headerBytes: number }> {
    for (let wanted = 1024; ; wanted *= 16) {
      const bytes = new Uint8Array(await this.cursor.peek(wanted));
      const isAll = bytes.length < wanted || wanted >= MAX_HEADER_BYTES;
      const reader = { view: new DataView(bytes.buffer), offset: 0 };
      let header: PageHeader;
      try {
        header = parquetHeader(reader);
      } catch (error) {
        if (isAll) throw error;
        continue;
      }
      if (reader.offset >= bytes.length && !isAll) continue;
      const { compressed_page_size: stored, uncompressed_page_size: size } = header;
      const v2 = header.data_page_header_v2;
      const count = (header.data_page_header ?? v2 ?? header.dictionary_page_header)?.num_values ?? 0;
      const v2Sizes = v2
        ? [v2.num_rows, v2.num_nulls, v2.repetition_levels_byte_length, v2.definition_levels_byte_length]
        : [];
      // Given an offset that is missing, hyparquet would loop forever.
      if (![stored, size, count, ...v2Sizes].every((each) => Number.isInteger(each) && each >= 0)) {
        throw new Error('a page header lacks a size');
      }
      if (count > (header.type === 'DICTIONARY_PAGE' ? size * 8 : this.valueCount)) {
        throw new Error('a page has more values than its column');
      }
      checkSize('A Parquet page', Math.max(stored, size, count * 8), FILE_LIMITS.parquetPageBytes);
      return { header, headerBytes: reader.offset };
    }
  }
}
