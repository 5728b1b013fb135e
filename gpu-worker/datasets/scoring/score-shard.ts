import { sampleInputs } from '../../tensor/sample.ts';
import type { Signature } from '../../tensor/signature.ts';
import { byteLength, type NamedTensors } from '../../tensor/tensor.ts';
import type { ByteSource } from '../byte-source.ts';
import type { Layout, Shard, ShardSummary } from '../layout.ts';
import { openShard, readShard } from '../read-shard.ts';
import { fail, type InputRecord } from '../records.ts';
import { createWriter } from '../writers/create-writer.ts';
import { JsonLinesWriter } from '../writers/json-lines.ts';
import type { Prediction, ResultWriter } from '../writers/result-writer.ts';
import { type Predictions, type Runner, runRecords } from './run-records.ts';
import type { ScoringModel } from './scoring-model.ts';

/** Is awaited, and may keep the bytes. */
export type ByteSink = (bytes: Uint8Array) => Promise<void> | void;

export interface ShardScoring {
  readonly servable: ScoringModel;
  readonly signature: Signature;
  readonly layout: Layout;
  readonly shard: Shard;
  /** The shard's spool if it has one, and otherwise the file. */
  readonly source: ByteSource;
  readonly results: ByteSink;
  readonly errors: ByteSink;
  /** Named in each JSON line, where the lines of several files go to one place. */
  readonly file?: string;
  readonly signal?: AbortSignal;
  /** Totals so far. The bytes count up to `shard.bytes`. */
  readonly onProgress?: (records: number, bytesRead: number) => void;
}

/** Records go to the model in windows, which these bound, however large the shard or its results. */
const WINDOW_RECORDS = 256;
const WINDOW_BYTES = 2 ** 24;
const FLUSH_BYTES = 2 ** 16;

/**
 * Scores one shard. A bad record goes to `errors`, and never rejects. Windows are cut by the data alone, so a
 * second try makes the same calls. What is written becomes a file through `joinResults` and `joinErrors`.
 */
export async function scoreShard(scoring: ShardScoring): Promise<ShardSummary> {
  const { servable, layout, shard, signal } = scoring;
  const reading = openShard(layout, scoring);
  const { signature } = reading;
  const results = await createWriter(layout, servable, signature, scoring.file);
  const errors = new JsonLinesWriter({ file: scoring.file });
  const counts = { records: 0, failed: 0 };
  let truncated = 0;
  // The first record runs alone, to show how large the results are.
  let maxRecords = 1;

  const write = async (window: readonly InputRecord[], predictions: Predictions): Promise<void> => {
    for (const record of window) {
      const number = shard.firstRecord + counts.records++;
      const prediction = predictions.get(record);
      try {
        if (prediction !== undefined) results.add(number, record, prediction);
      } catch (error) {
        fail(record, error);
      }
      if (record.failure !== undefined) {
        counts.failed++;
        errors.addFailure(number, { ...record, carried: results.readable?.(record) ?? record.carried });
      } else if (prediction?.truncated) truncated++;
      if (results.length >= FLUSH_BYTES) await flush(results, scoring.results, false);
      if (errors.length >= FLUSH_BYTES) await flush(errors, scoring.errors, false);
    }
    const [sample] = predictions.values();
    if (sample)
      maxRecords = Math.min(WINDOW_RECORDS, Math.ceil(WINDOW_BYTES / (bytesPerRow(sample.outputs) + 1)));
    const done =
      layout.format === 'parquet'
        ? (shard.bytes * counts.records) / (shard.end - shard.start)
        : reading.cursor.position;
    scoring.onProgress?.(counts.records, Math.round(done));
  };

  // One window runs while the one before it is written and the one after it is read.
  let running: { window: InputRecord[]; predictions: Promise<Predictions> } | undefined;
  const advance = async (window: InputRecord[]): Promise<void> => {
    signal?.throwIfAborted();
    const previous = running && { window: running.window, predictions: await running.predictions };
    running = { window, predictions: runRecords(window, { servable, signature, signal }) };
    running.predictions.catch(() => {});
    if (previous) await write(previous.window, previous.predictions);
  };

  let window: InputRecord[] = [];
  let windowBytes = 0;
  let latest: { inputs?: NamedTensors; bytes: number } = { bytes: 0 };
  try {
    for await (const records of readShard(layout, reading)) {
      for (const record of records) {
        const { inputs } = record;
        if (inputs !== latest.inputs) latest = { inputs, bytes: inputs ? bytesPerRow(inputs) : 0 };
        window.push(record);
        windowBytes += latest.bytes;
        if (window.length < maxRecords && windowBytes < WINDOW_BYTES) continue;
        await advance(window);
        window = [];
        windowBytes = 0;
      }
    }
    await advance(window);
    await advance([]);
  } finally {
    // The caller may unload the model as soon as this settles.
    await running?.predictions.catch(() => {});
  }
  if (results.describe && counts.failed === counts.records)
    results.describe(await samplePrediction({ servable, signature, signal }));
  await flush(results, scoring.results, true);
  await flush(errors, scoring.errors, true);
  const { firstRecord, firstLine } = shard;
  return {
    ...counts,
    ...(truncated > 0 && { truncated }),
    firstRecord,
    firstLine,
    lines: reading.line - firstLine,
  };
}

export function truncationNote(records: number): string {
  return `${records} record(s) had more text than the model reads, and were scored on the part that fits.`;
}

/** Declared ranks are often missing or wrong, so a made-up record shows them, unless a run would change the model. */
async function samplePrediction(runner: Runner): Promise<Prediction | undefined> {
  if (runner.signature.statefulOp !== undefined) return undefined;
  const record: InputRecord = { inputs: sampleInputs(runner.signature), row: 0 };
  return (await runRecords([record], runner)).get(record);
}

function bytesPerRow(tensors: NamedTensors): number {
  let bytes = 0;
  for (const tensor of tensors.values()) bytes += byteLength(tensor) / (tensor.shape[0] || 1);
  return bytes;
}

async function flush(writer: ResultWriter, sink: ByteSink, last: boolean): Promise<void> {
  const bytes = Buffer.concat(writer.take(last));
  if (bytes.length > 0) await sink(bytes);
}
