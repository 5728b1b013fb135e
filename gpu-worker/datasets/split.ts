/** The way in for a data file: telling its format, and having that format cut it into shards. */

import { createGunzip, createInflate } from 'node:zlib';
import { invalid, quote } from '../../contracts/errors.ts';
import { FILE_LIMITS } from '../../contracts/limits.ts';
import { unicodeEncodingOf } from '../platform/decode-text.ts';
import { imageTypeOf } from '../tensor/images/image-type.ts';
import { isNumpy } from '../tensor/npy.ts';
import { isTfRecord } from '../tensor/proto/tfrecord.ts';
import { cutFiles, DATA_SET_NAME } from './archives/files.ts';
import { type ArchiveMember, decompress, isClutter, UnpackLimit, ZLIB_OPTIONS } from './archives/unpack.ts';
import {
  ByteCursor,
  type ByteSource,
  bufferSource,
  type Chunks,
  readRange,
  type SizedSource,
  tooLarge,
} from './byte-source.ts';
import { csvStyleOf } from './csv/write.ts';
import {
  cutWhole,
  type OpenFile,
  type SplitFile,
  type SplitOptions,
  spooledCut,
  withRandomAccess,
} from './cut.ts';
import type { Layout, OutputLayout, Shard } from './layout.ts';
import { splitNpy, splitNpz } from './numpy/arrays.ts';
import { withPartitions } from './partitions.ts';
import { soleStringInput } from './row-assembler.ts';
import { splitTfRecord } from './tensorflow/tfrecord.ts';
import { splitText, TABLE_NAME } from './text/text-file.ts';

export interface Split {
  readonly layout: Layout;
  /** At least one. A `spool` holds the shard's own bytes, where the file cannot be read from the middle. */
  readonly shards: AsyncIterable<{ readonly shard: Shard; readonly spool?: Uint8Array }>;
}

/** `name` is the file's own, once any archive or compression around it is taken off. */
type OpenDataset = SplitFile & { readonly name: string };

const SNIFF_BYTES = 4096;
/** The first member of an archive is held, up to this size, to see whether it is the only one. */
const LOOK_AHEAD_BYTES = 2 ** 26;
/** A model that changes state must see the records in order, so they stay in one shard. */
const ONE_SHARD = { shardBytes: Number.MAX_SAFE_INTEGER, shardRecords: undefined };

/** As Spark, Dask, Glue, Hive and Athena name the files of a table. A task with no rows leaves one of no bytes. */
const PART_NAME = /(^|[/_-])(part|bucket)[-_.][^/]*$|(^|\/)\d{6}_\d+(\.gz)?$/;

/** Office documents are zip archives, with members of these names. */
const OFFICE_MEMBER =
  /^(\[Content_Types\]\.xml|xl\/.*\.xml|docProps\/app\.xml|META-INF\/manifest\.xml|mimetype)$/;

/** Files that people bring and we do not read, by their first bytes. */
const REFUSED: readonly (readonly [RegExp, string])[] = [
  [
    /^(425a683.314159|fd377a585a00|28b52ffd|04224d18|377abcaf271c|526172211a07)/,
    'compressed in a way that is not read. Use gzip or zip',
  ],
  [/^(fffe0000|0000feff)/, 'in UTF-32. Save it as UTF-8'],
  [/^d0cf11e0a1b11ae1/, 'an Excel workbook. Save the sheet as CSV'],
  [/^894844460d0a1a0a/, 'HDF5. Save the data as .npz or Parquet'],
  [/^(4152524f5731|4f626a01)/, 'Arrow or Avro. Save the data as Parquet'],
  [/^800[2-5]/, 'a Python pickle. Save the data as .npz or Parquet'],
];

/**
 * Works out what a file is, and cuts it at record boundaries. The same file and options always give the same
 * shards. A file that cannot be read is refused with a kind that `isBadData` knows, here or while it is cut.
 */
export async function splitDataset(source: ByteSource, given: SplitOptions): Promise<Split> {
  const { partitions } = given;
  const options = { ...given, servable: withPartitions(given, partitions) };
  const sizes = given.signature.statefulOp ? ONE_SHARD : {};
  const sized = source.size === undefined ? undefined : (source as SizedSource);
  let bytesRead = 0;
  async function* counted(): Chunks {
    for await (const chunk of sized ? readRange(sized, 0, sized.size) : source.read()) {
      bytesRead += chunk.length;
      yield chunk;
    }
  }
  const cursor = new ByteCursor(counted());
  const file = { name: source.name, cursor, source: sized };
  const limit = new UnpackLimit(() => source.size ?? bytesRead);
  const dataset = await openDataset(file, { ...options, ...sizes }, limit).catch(async (error: unknown) => {
    await cursor.close();
    throw error;
  });
  const { input, cuts, notes = [], raw, signature } = dataset;
  if (options.signature.takes === 'json' && (input.format === 'numpy' || input.format === 'tfrecord')) {
    await cursor.close();
    throw invalid(
      'The model takes JSON, and the file holds arrays. Save the data as JSON Lines, CSV or Parquet.',
    );
  }
  const output = chooseOutput(dataset, options);
  const layout: Layout = { version: 1, ...input, ...output, raw, signature, partitions, notes };

  async function* shards(): Split['shards'] {
    let shardedBytes = 0;
    let count = 0;
    try {
      for await (const { shard, spool } of cuts) {
        shardedBytes += shard.bytes;
        count++;
        const sourceEnd = Math.min(spool ? bytesRead : shardedBytes, source.size ?? Infinity);
        yield { shard: { ...shard, spooled: spool !== undefined, sourceEnd }, spool };
      }
    } finally {
      await cursor.close();
    }
    if (count === 0)
      yield { shard: { ...spooledCut(new Uint8Array()).shard, spooled: false, sourceEnd: bytesRead } };
  }
  return { layout, shards: shards() };
}

/** Tables give tables, a request gives a response, and all else gives JSON Lines. */
function chooseOutput(dataset: OpenDataset, options: SplitOptions): OutputLayout {
  const { format } = dataset.input;
  if (format === 'parquet' || format === 'pb') return { output: format };
  const isTable = format === 'csv' || (format === 'text' && TABLE_NAME.test(dataset.name));
  return isTable ? { output: 'csv', style: csvStyleOf(dataset, dataset.name, options) } : { output: 'jsonl' };
}

/** Tells what a file is from its first bytes, since names and content types are so often wrong. */
async function openDataset(
  file: OpenFile,
  options: SplitOptions,
  limit: UnpackLimit,
  layers = 0,
): Promise<OpenDataset> {
  const { name, cursor } = file;
  const head = await cursor.peek(SNIFF_BYTES);
  const start = head.toString('hex', 0, 12);
  if (head.length === 0) {
    if (PART_NAME.test(name)) return { name, input: { format: 'empty' }, cuts: [] };
    throw invalid('The file is empty.');
  }
  if (layers > FILE_LIMITS.wrappings) {
    throw tooLarge(`The file is compressed or archived more than ${FILE_LIMITS.wrappings} times over.`);
  }
  const unwrap = (innerName: string, chunks: Chunks): Promise<OpenDataset> =>
    openDataset({ name: innerName, cursor: new ByteCursor(chunks) }, options, limit, layers + 1);

  // A TFRecord file starts with a length, which can look like anything. Its checksum cannot.
  if (isTfRecord(head)) return { name, ...(await splitTfRecord(file, options)) };
  if (start.startsWith('1f8b'))
    return unwrap(name, limit.count(decompress(cursor, createGunzip(ZLIB_OPTIONS), 'The gzip file')));
  if (/^78(01|9c|da)/.test(start) && isBinary(head))
    return unwrap(name, limit.count(decompress(cursor, createInflate(ZLIB_OPTIONS), 'The zlib file')));
  if (isNumpy(head)) return { name, ...(await splitNpy(file, options)) };
  if (start.startsWith('50415231') && isBinary(head)) {
    const { splitParquet } = await import('./parquet/split.ts');
    return { name, ...(await splitParquet(file, options)) };
  }
  if (/^504b(0304|0506)/.test(start)) {
    const { zipMembers } = await import('./archives/zip.ts');
    const members = zipMembers(await withRandomAccess(file, 'A zip archive'), limit);
    return openArchive(members, 'zip', options, unwrap);
  }
  if (head.toString('latin1', 257, 262) === 'ustar' && isBinary(head)) {
    const { tarMembers } = await import('./archives/tar.ts');
    return openArchive(tarMembers(cursor), 'tar', options, unwrap);
  }
  if (imageTypeOf(head)) return openAsOneRecord(file, options);

  const bare = { ...file, name: name.replace(/(\.gz)+$/i, '') };
  const isText = unicodeEncodingOf(head)?.startsWith('utf-16') || !isBinary(head);
  if (/\.pb$/i.test(bare.name) || (/^(0a|12)/.test(start) && head.includes(0x12))) {
    return { name, input: { format: 'pb' }, cuts: cutWhole(file, 'The request') };
  }
  if (isText) return { name: bare.name, ...(await splitText(bare, options)) };
  const known = REFUSED.find(([pattern]) => pattern.test(start))?.[1];
  if (!known && soleStringInput(options)) return openAsOneRecord(file, options);
  const formats = 'JSON, CSV, text, Parquet, NumPy, TFRecord, PredictRequest, images, zip, tar and gzip';
  throw invalid(
    `The file is ${known ?? `in no known format (it starts with the bytes ${start}). The formats are ${formats}`}.`,
  );
}

/** Text has the odd stray control character, but never this many. Hive's delimiter, 0x01, is not one of them. */
function isBinary(head: Buffer): boolean {
  const controls = head.filter(
    (byte) => (byte < 0x09 && byte !== 0x01) || (byte > 0x0d && byte < 0x20 && byte !== 0x1b),
  ).length;
  return controls > 2 && controls * 50 > head.length;
}

async function openAsOneRecord({ name, cursor }: OpenFile, options: SplitOptions): Promise<OpenDataset> {
  const member = inMemory(name, await cursor.takeRest(FILE_LIMITS.recordBytes, 'The file'));
  return { name, input: { format: 'files' }, cuts: cutFiles([member], options) };
}

function inMemory(name: string, bytes: Uint8Array): ArchiveMember {
  return { name, size: bytes.length, read: () => bufferSource(name, bytes).read() };
}

/** An archive is NumPy's arrays, or holds one data set, or else has a record in each file. */
async function openArchive(
  all: AsyncIterable<ArchiveMember>,
  kind: 'zip' | 'tar',
  options: SplitOptions,
  unwrap: (name: string, chunks: Chunks) => Promise<OpenDataset>,
): Promise<OpenDataset> {
  const members = dataMembers(all);
  let first: ArchiveMember | undefined = (await members.next()).value;
  if (first === undefined) throw invalid('The archive holds no files.');
  const { name } = first;
  const taken = [first];

  if (kind === 'zip' && name.endsWith('.npy')) {
    for (let next = await members.next(); !next.done; next = await members.next()) {
      if (taken.push(next.value) > FILE_LIMITS.npzArrays)
        throw tooLarge(`The archive holds more than ${FILE_LIMITS.npzArrays} arrays. Stack them into one.`);
    }
    return { name, ...(await splitNpz(taken, options)) };
  }
  if (!first.fault && (DATA_SET_NAME.test(name) || /\.(json|txt)$/i.test(name))) {
    if (kind === 'tar' && first.size > LOOK_AHEAD_BYTES) return unwrap(name, onlyMember(first, members));
    if (kind === 'tar')
      first = taken[0] = inMemory(name, await new ByteCursor(first.read()).takeRest(LOOK_AHEAD_BYTES, name));
    const second: ArchiveMember | undefined = (await members.next()).value;
    if (second === undefined) return unwrap(name, first.read());
    taken.push(second);
  }
  async function* everyMember(): AsyncIterable<ArchiveMember> {
    yield* taken;
    yield* members;
  }
  return { name, input: { format: 'files' }, cuts: cutFiles(everyMember(), options) };
}

async function* dataMembers(members: AsyncIterable<ArchiveMember>): AsyncGenerator<ArchiveMember, undefined> {
  let count = 0;
  for await (const member of members) {
    if (++count > FILE_LIMITS.archiveEntries) {
      throw tooLarge(`The archive holds more than ${FILE_LIMITS.archiveEntries} files. Divide it.`);
    }
    if (OFFICE_MEMBER.test(member.name)) {
      throw invalid('The file is a spreadsheet or an office document. Save the sheet as CSV.');
    }
    if (!isClutter(member.name)) yield member;
  }
}

async function* onlyMember(member: ArchiveMember, others: AsyncIterator<ArchiveMember>): Chunks {
  yield* member.read();
  if ((await others.next()).done) return;
  throw invalid(`The archive holds more than the data set ${quote(member.name)}. Give each file on its own.`);
}
