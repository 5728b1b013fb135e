import { createGunzip, createInflate } from 'node:zlib';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { FILE_LIMITS } from '../../contracts/limits.ts';
import { unicodeEncodingOf } from '../platform/decode-text.ts';
import { imageTypeOf } from '../tensor/images/image-type.ts';
import { isTfRecord } from '../tensor/proto/tfrecord.ts';
import { decompress, ZLIB_OPTIONS } from './archives/decompress.ts';
import type { Growth } from './archives/growth.ts';
import { isClutter, type Member } from './archives/member.ts';
import { ByteCursor } from './byte-cursor.ts';
import { bufferSource, type Chunks } from './byte-source.ts';
import { cutWhole, type OpenFile, type Reading, type SplitOptions, withRandomAccess } from './cut.ts';
import { cutFiles, DATA_SET_NAME } from './files.ts';
import { isNumpy } from './numpy/header.ts';
import { splitNpy, splitNpz } from './numpy/split.ts';
import { soleStringInput } from './row-assembler.ts';
import { splitText } from './split-text.ts';
import { openText } from './text-encoding.ts';
import { splitTfRecord } from './tfrecord.ts';

export interface OpenDataset extends Reading {
  /** The name that is left when wrappings are taken off. */
  readonly name: string;
  /** Whether it is text that says a spreadsheet will open the results. */
  readonly fromSpreadsheet?: boolean;
}

const SNIFF_BYTES = 4096;
/** The first member of an archive is held, up to this size, to see whether it is the only one. */
const LOOK_AHEAD_BYTES = 2 ** 26;

/** As Spark, Dask, Glue, Hive and Athena name the files of a table. A task with no rows leaves one of no bytes. */
const PART_NAME = /(^|[/_-])(part|bucket)[-_.][^/]*$|(^|\/)\d{6}_\d+(\.gz)?$/;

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

/** Tells what a file is from its first bytes, since names and content types are so often wrong. */
export async function openDataset(
  file: OpenFile,
  options: SplitOptions,
  growth: Growth,
  wrappings = 0,
): Promise<OpenDataset> {
  const { name, cursor } = file;
  const head = await cursor.peek(SNIFF_BYTES);
  const start = head.toString('hex', 0, 12);
  if (head.length === 0) {
    if (PART_NAME.test(name)) return { name, input: { format: 'empty' }, cuts: [] };
    throw new TensorlaneError('invalid', 'The file is empty.');
  }
  if (wrappings > FILE_LIMITS.wrappings) {
    throw new TensorlaneError(
      'too-large',
      `The file is compressed or archived more than ${FILE_LIMITS.wrappings} times over.`,
    );
  }
  const unwrap = (innerName: string, chunks: Chunks): Promise<OpenDataset> =>
    openDataset({ name: innerName, cursor: new ByteCursor(chunks) }, options, growth, wrappings + 1);

  // A TFRecord file starts with a length, which can look like anything. Its checksum cannot.
  if (isTfRecord(head)) return { name, ...(await splitTfRecord(file, options)) };
  if (start.startsWith('1f8b'))
    return unwrap(name, growth.count(decompress(cursor, createGunzip(ZLIB_OPTIONS), 'The gzip file')));
  if (/^78(01|9c|da)/.test(start) && isBinary(head))
    return unwrap(name, growth.count(decompress(cursor, createInflate(ZLIB_OPTIONS), 'The zlib file')));
  if (isNumpy(head)) return { name, ...(await splitNpy(file, options)) };
  if (start.startsWith('50415231') && isBinary(head)) {
    const { splitParquet } = await import('./parquet/split.ts');
    return { name, ...(await splitParquet(file, options)) };
  }
  if (/^504b(0304|0506)/.test(start)) {
    const { zipMembers } = await import('./archives/zip.ts');
    const members = zipMembers(await withRandomAccess(file, 'A zip archive'), growth);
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
  if (isText) {
    const text = await openText(bare, options.servable.config.batch?.encoding);
    const reading = await splitText(text, options);
    return {
      ...reading,
      name: bare.name,
      fromSpreadsheet: text.fromSpreadsheet,
      notes: [...text.notes, ...(reading.notes ?? [])],
    };
  }
  const known = REFUSED.find(([pattern]) => pattern.test(start))?.[1];
  if (!known && soleStringInput(options.signature, options.servable.config))
    return openAsOneRecord(file, options);
  const formats = 'JSON, CSV, text, Parquet, NumPy, TFRecord, PredictRequest, images, zip, tar and gzip';
  throw new TensorlaneError(
    'invalid',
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
  const member = held(name, await cursor.takeRest(FILE_LIMITS.recordBytes, 'The file'));
  return { name, input: { format: 'files' }, cuts: cutFiles([member], options) };
}

function held(name: string, bytes: Uint8Array): Member {
  return { name, size: bytes.length, read: () => bufferSource(name, bytes).read() };
}

/** An archive is NumPy's arrays, or a wrapping around one data set, or else a record in each file. */
async function openArchive(
  all: AsyncIterable<Member>,
  kind: 'zip' | 'tar',
  options: SplitOptions,
  unwrap: (name: string, chunks: Chunks) => Promise<OpenDataset>,
): Promise<OpenDataset> {
  const members = wanted(all);
  let first: Member | undefined = (await members.next()).value;
  if (first === undefined) throw new TensorlaneError('invalid', 'The archive holds no files.');
  const { name } = first;
  const taken = [first];

  if (kind === 'zip' && name.endsWith('.npy')) {
    for (let next = await members.next(); !next.done; next = await members.next()) {
      if (taken.push(next.value) > FILE_LIMITS.npzArrays)
        throw new TensorlaneError(
          'too-large',
          `The archive holds more than ${FILE_LIMITS.npzArrays} arrays. Stack them into one.`,
        );
    }
    return { name, ...(await splitNpz(taken, options)) };
  }
  if (!first.fault && (DATA_SET_NAME.test(name) || /\.(json|txt)$/i.test(name))) {
    if (kind === 'tar' && first.size > LOOK_AHEAD_BYTES) {
      return unwrap(name, onlyMember(first, members));
    }
    if (kind === 'tar')
      first = taken[0] = held(name, await new ByteCursor(first.read()).takeRest(LOOK_AHEAD_BYTES, name));
    const second: Member | undefined = (await members.next()).value;
    if (second === undefined) return unwrap(name, first.read());
    taken.push(second);
  }
  async function* everyMember(): AsyncIterable<Member> {
    yield* taken;
    yield* members;
  }
  return { name, input: { format: 'files' }, cuts: cutFiles(everyMember(), options) };
}

async function* wanted(members: AsyncIterable<Member>): AsyncGenerator<Member, undefined> {
  let count = 0;
  for await (const member of members) {
    if (++count > FILE_LIMITS.archiveEntries) {
      throw new TensorlaneError(
        'too-large',
        `The archive holds more than ${FILE_LIMITS.archiveEntries} files. Divide it.`,
      );
    }
    if (
      /^(\[Content_Types\]\.xml|xl\/.*\.xml|docProps\/app\.xml|META-INF\/manifest\.xml|mimetype)$/.test(
        member.name,
      )
    ) {
      throw new TensorlaneError(
        'invalid',
        'The file is a spreadsheet or an office document. Save the sheet as CSV.',
      );
    }
    if (!isClutter(member.name)) yield member;
  }
}

async function* onlyMember(member: Member, others: AsyncIterator<Member>): Chunks {
  yield* member.read();
  if ((await others.next()).done) return;
  throw new TensorlaneError(
    'invalid',
    `The archive holds more than the data set ${quote(member.name)}. Give each file on its own.`,
  );
}
