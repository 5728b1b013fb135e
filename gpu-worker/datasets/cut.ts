/** Cutting a data file into shards: what every format is given, what it returns, and the usual ways to cut. */

import { FILE_LIMITS } from '../../contracts/limits.ts';
import {
  type ByteCursor,
  bufferSource,
  checkSize,
  overLimit,
  readRange,
  type SizedSource,
} from './byte-source.ts';
import { countLineBreaks, type Framing, LF, lineFraming, readFrames } from './frames.ts';
import type { InputLayout, Partitions, Shard } from './layout.ts';
import type { TargetModel } from './records.ts';

export interface SplitOptions extends TargetModel {
  /** A shard ends at the first record boundary at or after either size. */
  readonly shardBytes: number;
  /** Only estimated in a file that is cut without being read through. */
  readonly shardRecords?: number;
  readonly partitions?: Partitions;
}

/** A data file, with any compression or archive around it taken off. */
export interface OpenFile {
  readonly name: string;
  readonly cursor: ByteCursor;
  /** Present when the cursor's bytes are this source's own, so that a shard can be a range of it. */
  readonly source?: SizedSource;
}

/** A shard as a format cuts it. A `spool` holds its bytes, where the file cannot be read from the middle. */
export interface Cut {
  readonly shard: Omit<Shard, 'spooled' | 'sourceEnd'>;
  readonly spool?: Uint8Array;
}

/** What a format makes of a file: its layout and its shards. `Layout` explains the optional fields. */
export interface SplitFile {
  readonly input: InputLayout;
  readonly cuts: AsyncIterable<Cut> | Iterable<Cut>;
  readonly notes?: readonly string[];
  readonly raw?: boolean;
  readonly signature?: string;
  /** Whether the file had a byte-order mark or an encoding other than UTF-8, as a spreadsheet's export does. */
  readonly fromSpreadsheet?: boolean;
}

/** How much of a file is looked at to tell what it is. */
export const HEAD_BYTES: number = 2 ** 20;
const PROBE_BYTES = 2 ** 16;

export function spooledCut(spool: Uint8Array, firstRecord = 0, firstLine = 1): Cut {
  return { shard: { start: 0, end: spool.length, bytes: spool.length, firstRecord, firstLine }, spool };
}

/** Cuts the rest of the file between frames, reading all of it and counting its records. */
export async function* cutFrames(
  { cursor, source }: OpenFile,
  framing: Framing,
  { shardBytes, shardRecords = Infinity }: SplitOptions,
  startLine = 1,
): AsyncIterable<Cut> {
  let first = { start: cursor.position, firstRecord: 0, firstLine: startLine };
  let [end, record, line] = [cursor.position, 0, startLine];
  let held: Buffer[] = [];

  const cut = (): Cut => {
    const shard = { ...first, end, bytes: end - first.start };
    const result = source ? { shard } : spooledCut(Buffer.concat(held), first.firstRecord, first.firstLine);
    first = { start: end, firstRecord: record, firstLine: line };
    held = [];
    return result;
  };

  for await (const frames of readFrames(cursor, framing)) {
    for (const frame of frames) {
      end += frame.length;
      line += framing.lineBreaks(frame);
      if (framing.isRecord(frame)) record++;
      if (!source) held.push(frame);
      if (end - first.start >= shardBytes || record - first.firstRecord >= shardRecords) yield cut();
    }
    if (!source && end - first.start > FILE_LIMITS.heldBytes) {
      throw overLimit('A compressed or piped file that must be scored in one piece', FILE_LIMITS.heldBytes);
    }
  }
  if (record > first.firstRecord) yield cut();
}

/**
 * Cuts a file of lines, where it can, by looking only for the line break after each shard's nominal end, so that
 * the fleet does not wait for one worker to read it all.
 */
export async function* cutLines(file: OpenFile, options: SplitOptions): AsyncIterable<Cut> {
  const { cursor, source } = file;
  const head = await cursor.peek(HEAD_BYTES);
  if (source === undefined || head.length < HEAD_BYTES) return yield* cutFrames(file, lineFraming, options);
  await cursor.close();
  const lineBytes = head.length / Math.max(1, countLineBreaks(head));
  const step = Math.ceil(Math.min(options.shardBytes, (options.shardRecords ?? Infinity) * lineBytes));
  for (let start = cursor.position; start < source.size; ) {
    const end = await endOfLine(source, Math.min(start + step, source.size) - 1);
    yield { shard: { start, end, bytes: end - start, firstRecord: 0, firstLine: 1 } };
    start = end;
  }
}

async function endOfLine(source: SizedSource, from: number): Promise<number> {
  for (let at = from, length = PROBE_BYTES; at < source.size - 1; length *= 2) {
    checkSize('One line of this file', at - from, FILE_LIMITS.recordBytes);
    for await (const chunk of readRange(source, at, Math.min(at + length, source.size))) {
      const lineFeed = chunk.indexOf(LF);
      if (lineFeed >= 0) return at + lineFeed + 1;
      at += chunk.length;
    }
  }
  return source.size;
}

/** Makes one shard of a file that is one record. */
export async function* cutWhole({ cursor, source }: OpenFile, what: string): AsyncIterable<Cut> {
  if (source === undefined) {
    yield spooledCut(await cursor.takeRest(FILE_LIMITS.recordBytes, what));
    return;
  }
  checkSize(what, source.size, FILE_LIMITS.recordBytes);
  const start = cursor.position;
  yield { shard: { start, end: source.size, bytes: source.size - start, firstRecord: 0, firstLine: 1 } };
}

/** Gives a file that can be read by ranges, as zip and Parquet need. One that arrives as a stream is held in memory. */
export async function withRandomAccess(file: OpenFile, what: string): Promise<SizedSource> {
  const { name, cursor, source } = file;
  if (source === undefined) {
    const described = `${what} that is piped or compressed again`;
    return bufferSource(name, await cursor.takeRest(FILE_LIMITS.heldBytes, described));
  }
  await cursor.close();
  return source;
}
