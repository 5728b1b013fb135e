/** Puts results where users find them, such that a slow old run cannot overwrite a newer one's. */
import { pipeline, Readable } from 'node:stream';
import { createGzip } from 'node:zlib';
import type { PutOptions } from '../../../contracts/aws/bucket.ts';
import { quote } from '../../../contracts/errors.ts';
import { isWrittenBy, removeStaleResults, resultMetadata } from '../../../contracts/jobs/ending.ts';
import { ERRORS_SUFFIX, outputStem, RESULTS_SUFFIX } from '../../../contracts/jobs/keys.ts';
import { isFolderJob, type JobRecord } from '../../../contracts/jobs/record.ts';
import { hasPredecessor, shortened } from '../../../contracts/jobs/rules.ts';
import { bufferSource, type Chunks } from '../../datasets/byte-source.ts';
import type { Layout, ShardSummary } from '../../datasets/layout.ts';
import { messageIn } from '../../datasets/openai/batch-file.ts';
import { contentTypeOf, joinErrors, joinResults } from '../../datasets/scoring/join-results.ts';
import type { LiveJob } from './live-job.ts';
import { reach } from './locations.ts';
import { outputUrl, resultTarget, sweepOutput, type Target, withdrawResult } from './output.ts';
import type { DataFile } from './plan.ts';
import { uploadIf } from './s3-objects.ts';
import { addTallies, EMPTY_TALLY, endingOf, type Tally } from './tally.ts';

/** Bytes that can be read more than once. */
interface Replayable {
  readonly size: number;
  read(): Chunks;
}

export interface ScoredShard {
  readonly summary: ShardSummary;
  readonly results: Replayable;
  readonly errors: Replayable;
}

export type Published = Tally & Pick<JobRecord, 'results' | 'errors'>;

const JSON_LINES = 'application/x-ndjson';
const MAX_TRIES = 5;
/** Below this size, a write that turns out to be refused costs less than a HEAD request beforehand. */
const OPTIMISTIC_BYTES = 2 ** 22;

/** Joins the shards of one file, which are given in order. */
export async function publishFile(
  job: LiveJob,
  file: DataFile,
  layout: Layout,
  shards: readonly ScoredShard[],
): Promise<Published> {
  const sum = (count: (shard: ScoredShard) => number): number =>
    shards.reduce((total, shard) => total + count(shard), 0);
  const parts = (kind: 'results' | 'errors'): { summary: ShardSummary; read(): Chunks }[] =>
    shards.map((shard) => ({ summary: shard.summary, read: () => shard[kind].read() }));
  const records = sum(({ summary }) => summary.records);
  const failed = sum(({ summary }) => summary.failed);

  let results: string | undefined;
  if (layout.output !== 'pb' || failed === 0) {
    const size = sum((shard) => shard.results.size);
    const read = (): Chunks => joinResults(layout, parts('results'));
    results = await publishResults(job, file, layout, { size, read });
  } else {
    await withdrawResult(job, file);
  }
  const truncated = sum(({ summary }) => summary.truncated ?? 0);
  const resultFiles = results === undefined ? 0 : 1;
  const published = {
    ...tallyOf(file),
    resultFiles,
    records,
    failed,
    truncated,
    notes: layout.notes,
    results,
  };
  if (failed === 0) return published;

  const body = { size: sum((shard) => shard.errors.size), read: () => joinErrors(parts('errors')) };
  const errors = stemOf(job, file) + ERRORS_SUFFIX;
  await publish(job, ownTarget(job, errors), JSON_LINES, body);
  return { ...published, errors, firstError: describe(job, file, await firstErrorIn(body.read())) };
}

/** Returns the key of the results in the deployment's bucket, or their URL in the job's output. */
async function publishResults(
  job: LiveJob,
  file: DataFile,
  layout: Layout,
  body: Replayable,
): Promise<string> {
  const target = await resultTarget(job, file, layout);
  if (target === undefined) {
    const stem = stemOf(job, file);
    const key = layout.output === 'pb' && stem.endsWith('.pb') ? stem : stem + RESULTS_SUFFIX;
    await publish(job, ownTarget(job, key), contentTypeOf(layout), body);
    return key;
  }
  const gzipped = { ...body, read: () => pipeline(Readable.from(body.read()), createGzip(), () => {}) };
  const written = target.gzip
    ? publish(job, target, 'application/gzip', gzipped)
    : publish(job, target, contentTypeOf(layout), body);
  await reach('write', target.bucket, target.key, written);
  return `s3://${target.bucket.name}/${target.key}`;
}

/** A file of a folder that cannot be read fails alone. */
export async function publishUnreadable(job: LiveJob, file: DataFile, reason: string): Promise<Published> {
  const line = Buffer.from(`${JSON.stringify({ record: null, error: reason })}\n`);
  const body = { size: line.length, read: () => bufferSource(file.name, line).read() };
  await publish(job, ownTarget(job, stemOf(job, file) + ERRORS_SUFFIX), JSON_LINES, body);
  await withdrawResult(job, file);
  const firstError = describe(job, file, reason);
  return { ...tallyOf(file), unreadableFiles: 1, unreadableBytes: file.sizeBytes, firstError };
}

/** Ends a job whose every result is in place. */
export async function finishJob(job: LiveJob, { results, errors, ...tally }: Published): Promise<void> {
  const folder = isFolderJob(job.record);
  const keys = folder ? folderKeys(job, tally) : { results, errors };
  // With no predecessor on record, old errors can still lie here, if someone deleted the old record.
  if (!folder || hasPredecessor(job.record))
    await removeStaleResults(job.services.store, { ...job.record, ...keys });
  const options = { ...job.record.options, folder };
  const hasSucceeded = endingOf(tally, keys, options).state === 'succeeded';
  const notes = folder && hasSucceeded ? await sweepOutput(job, tally.resultFiles ?? 0) : [];
  await job.end(endingOf(addTallies({ ...EMPTY_TALLY, notes }, tally), keys, options));
}

/** Errors files never go to a job's output, where they would be read as part of its table. */
function folderKeys(job: LiveJob, { failed, unreadableFiles }: Tally): Pick<JobRecord, 'results' | 'errors'> {
  const [own, output] = [`${outputStem(job.run.input)}/`, outputUrl(job)];
  if (output === undefined) return { results: own };
  return { results: output, errors: failed + unreadableFiles > 0 ? own : undefined };
}

function ownTarget({ bucket, run }: LiveJob, key: string): Target {
  return { bucket, key, metadata: resultMetadata(run) };
}

async function publish(job: LiveJob, target: Target, ContentType: string, body: Replayable): Promise<void> {
  const { bucket, key } = target;
  const options = { ContentType, Metadata: target.metadata, ChecksumAlgorithm: target.checksum };
  const upload = (chunks: Chunks, condition: PutOptions): Promise<boolean> =>
    uploadIf(bucket, key, chunks, body.size, { ...options, ...condition });
  const optimistic = body.size < OPTIMISTIC_BYTES && !hasPredecessor(job.record);
  if (optimistic && (await upload(body.read(), { IfNoneMatch: '*' }))) return;

  async function* fenced(): Chunks {
    for await (const chunk of body.read()) {
      job.signal.throwIfAborted();
      yield chunk;
    }
    // If the run is still live here, a later run can only write after the HEAD below, which breaks our condition.
    await job.confirm();
  }
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const found = await bucket.head(key);
    if (found !== undefined) target.checkReplaceable?.(found.Metadata);
    if (isWrittenBy(job.run, found?.Metadata)) return;
    const condition = found === undefined ? { IfNoneMatch: '*' } : { IfMatch: found.ETag };
    if (await upload(fenced(), condition)) return;
  }
  throw new Error(`Something else keeps writing ${quote(key, 1024)}.`);
}

function tallyOf({ sizeBytes }: DataFile): Tally {
  return { ...EMPTY_TALLY, files: 1, bytes: sizeBytes };
}

function stemOf({ run, record }: LiveJob, file: DataFile): string {
  return outputStem(isFolderJob(record) ? `${run.input}/${file.name}` : run.input);
}

function describe({ record }: LiveJob, file: DataFile, error: string): string {
  return shortened(isFolderJob(record) ? `${quote(file.name)}: ${error}` : error);
}

async function firstErrorIn(errors: Chunks): Promise<string> {
  let start = Buffer.alloc(0);
  for await (const chunk of errors) {
    start = Buffer.concat([start, chunk]);
    if (start.includes('\n')) break;
  }
  return messageIn(start.subarray(0, start.indexOf('\n')).toString());
}
