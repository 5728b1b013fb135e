/** Joining what a file's shards wrote into one file of results, and one of errors. */
import { ByteCursor, type Chunks } from '../byte-source.ts';
import { csvHeader } from '../csv/write.ts';
import { LF } from '../frames.ts';
import type { Layout, OutputFormat, ShardSummary } from '../layout.ts';

/** What one shard wrote to its results, or to its errors. */
export interface Part {
  readonly summary: ShardSummary;
  /** Not called where the summary says that there is nothing to read, except in Parquet, for the schema. */
  read(): Chunks;
}

/** Every shard of the file, in order. */
export type Parts = Iterable<Part> | AsyncIterable<Part>;

const CONTENT_TYPES: Readonly<Record<OutputFormat, string>> = {
  jsonl: 'application/jsonl',
  csv: 'text/csv; charset=utf-8',
  parquet: 'application/vnd.apache.parquet',
  pb: 'application/x-protobuf',
};

const NUMBERING = /^\{"record":(\d+)(?:,"line":(\d+))?/;
const NUMBERING_BYTES = 64;
const WINDOW_BYTES = 2 ** 16;

export function contentTypeOf({ output }: Pick<Layout, 'output'>): string {
  return CONTENT_TYPES[output];
}

/** The whole results file. */
export async function* joinResults(layout: Layout, parts: Parts): Chunks {
  const hasResults = ({ records, failed }: ShardSummary): boolean => records > failed;
  if (layout.output === 'jsonl') return yield* joinLines(parts, hasResults);
  async function* filled(): AsyncIterable<Chunks> {
    for await (const part of parts)
      if (layout.output === 'parquet' || hasResults(part.summary)) yield part.read();
  }
  if (layout.output === 'parquet' && layout.format === 'parquet') {
    return yield* (await import('../parquet/write.ts')).joinParquet(layout, filled());
  }
  if (layout.output === 'csv') yield Buffer.from(csvHeader(layout.style));
  for await (const chunks of filled()) yield* chunks;
}

/** The whole errors file, which is empty if no record failed. */
export function joinErrors(parts: Parts): Chunks {
  return joinLines(parts, ({ failed }) => failed > 0);
}

async function* joinLines(parts: Parts, hasLines: (summary: ShardSummary) => boolean): Chunks {
  let record = 0;
  let line: number | undefined;
  for await (const part of parts) {
    const { summary } = part;
    line ??= summary.firstLine;
    const [recordShift, lineShift] = [record - summary.firstRecord, line - summary.firstLine];
    const isInPlace = recordShift === 0 && lineShift === 0;
    if (hasLines(summary)) yield* isInPlace ? part.read() : renumber(part.read(), recordShift, lineShift);
    record += summary.records;
    line += summary.lines;
  }
}

/**
 * Shifts the record and line numbers that start each line. No line is held whole, since one can be hundreds of
 * megabytes.
 */
async function* renumber(chunks: Chunks, recordShift: number, lineShift: number): Chunks {
  const shift = (_: string, record: string, line: string | undefined): string =>
    `{"record":${Number(record) + recordShift}${line === undefined ? '' : `,"line":${Number(line) + lineShift}`}`;
  const cursor = new ByteCursor(chunks);
  try {
    for (let atLineStart = true; ; ) {
      const text = (await cursor.peek(WINDOW_BYTES + NUMBERING_BYTES)).toString('latin1');
      if (text === '') return;
      let shifted = '';
      let at = 0;
      while (at < Math.min(text.length, WINDOW_BYTES)) {
        const end = text.indexOf('\n', at) + 1 || text.length;
        shifted += atLineStart ? text.slice(at, end).replace(NUMBERING, shift) : text.slice(at, end);
        atLineStart = text.charCodeAt(end - 1) === LF;
        at = end;
      }
      await cursor.take(at);
      yield Buffer.from(shifted, 'latin1');
    }
  } finally {
    await cursor.close();
  }
}
