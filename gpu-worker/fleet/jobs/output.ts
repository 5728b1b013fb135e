/**
 * A job's output at a location that its request names: what its results are called there, and what becomes of the
 * files that are there already. A job never replaces or deletes a file that no job wrote.
 */
import { posix } from 'node:path';
import { DeleteObjectCommand, ListObjectsV2Command } from '@aws-sdk/client-s3';
import pLimit from 'p-limit';
import type { Bucket, PutOptions } from '../../../contracts/aws/bucket.ts';
import { invalid, quote } from '../../../contracts/errors.ts';
import { isWrittenBy, resultMetadata } from '../../../contracts/jobs/ending.ts';
import { dataPrefix, digest, MAX_KEY_BYTES } from '../../../contracts/jobs/keys.ts';
import { isFolderJob } from '../../../contracts/jobs/record.ts';
import { isLostRace } from '../../../contracts/jobs/store.ts';
import type { Layout, OutputFormat } from '../../datasets/layout.ts';
import { isOutsideTable } from './data.ts';
import type { LiveJob } from './live-job.ts';
import { LocationError, type OpenLocation, openLocation, reach } from './locations.ts';
import type { DataFile } from './plan.ts';

type Metadata = Readonly<Record<string, string>>;

/** Where one file of results or errors goes. */
export interface Target {
  readonly bucket: Bucket;
  readonly key: string;
  readonly metadata: Metadata;
  readonly gzip?: boolean;
  readonly checksum?: PutOptions['ChecksumAlgorithm'];
  /** Throws unless the object that is there, which has this metadata, may give way. */
  checkReplaceable?(found: Metadata | undefined): void;
}

/** Besides its run, each result says which data file it is of, and when that run began. */
const SOURCE = 'job-source';
const STARTED = 'job-started';

/** The extensions that are true of each format. Spark names JSON Lines `.json`. */
const EXTENSIONS: Readonly<Record<OutputFormat, RegExp>> = {
  csv: /\.(csv|tsv|tab|psv)$/i,
  jsonl: /\.(jsonl|ndjson|json)$/i,
  parquet: /\.(parquet|parq|pq|parquet\.(gz|gzip|snappy|zstd))$/i,
  pb: /\.pb$/i,
};

const S3_CALLS_AT_ONCE = 32;

/** A file's results keep its name, unless its extension would be untrue of them. They then get theirs after it. */
export function resultName(name: string, format: OutputFormat): string {
  const bare = isGzipped(name, format) ? name.slice(0, -'.gz'.length) : name;
  return posix.extname(bare) === '' || EXTENSIONS[format].test(bare) ? name : `${name}.${format}`;
}

/** Parquet compresses its own pages, whatever it is called. */
function isGzipped(name: string, format: OutputFormat): boolean {
  return format !== 'parquet' && /\.gz$/i.test(name);
}

/** The URL of a folder's results. Nothing, if they stay in the deployment's bucket. */
export function outputUrl(job: LiveJob): string | undefined {
  const output = openLocation(job, 'output');
  return output && `s3://${output.bucket.name}/${output.prefix}`;
}

/** Finds out that the output cannot be reached before anything is scored. */
export async function checkOutput(job: LiveJob): Promise<void> {
  const output = openLocation(job, 'output');
  if (output !== undefined) await holdsFiles(output);
}

/** Where a file's results go. Nothing, if they stay in the deployment's bucket. */
export async function resultTarget(
  job: LiveJob,
  file: DataFile,
  layout: Layout,
): Promise<Target | undefined> {
  const output = openLocation(job, 'output');
  if (output === undefined) return undefined;
  const isFolder = isFolderJob(job.record) || output.isPrefix || (await holdsFiles(output));
  const key = isFolder ? output.prefix + resultName(file.name, layout.output) : output.key;
  if (Buffer.byteLength(key) > MAX_KEY_BYTES)
    throw invalid(`The key of its results would be over S3's ${MAX_KEY_BYTES} bytes. Name a shorter output.`);
  const { bucket } = output;
  const source = sourceOf(job, file);
  return {
    bucket,
    key,
    metadata: { ...resultMetadata(job.run), [SOURCE]: source, [STARTED]: job.record.startedAt ?? '' },
    gzip: isGzipped(key, layout.output),
    // A bucket that retains its objects with Object Lock refuses any upload, or part of one, that has no checksum.
    checksum: 'CRC32',
    checkReplaceable(found = {}): void {
      const obstacle = obstacleIn(job, source, found);
      if (obstacle !== undefined)
        throw new LocationError(`${quote(`s3://${bucket.name}/${key}`, 300)} ${obstacle}`);
    },
  };
}

/** Finds out that a large file's results could not be written before the file is scored. */
export async function checkResultKey(job: LiveJob, file: DataFile, layout: Layout): Promise<void> {
  const target = await resultTarget(job, file, layout);
  const found = target && (await reach('write', target.bucket, target.key, target.bucket.head(target.key)));
  if (found !== undefined) target?.checkReplaceable?.(found.Metadata);
}

/** Why an object may not give way to the results of `source`, if it may not. */
function obstacleIn(job: LiveJob, source: string, found: Metadata): string | undefined {
  if (found[SOURCE] === undefined)
    return 'exists, and no job wrote it, so it is not replaced. Delete it, or name another output.';
  if (isWrittenBy(job.run, found))
    return found[SOURCE] === source
      ? undefined
      : 'would hold the results of two data files. Rename one of them.';
  if (!isFromEarlierRun(job, found))
    return 'was written by a job that began after this one. Give each job an output of its own.';
  if (found[SOURCE] === source || job.record.options?.overwrite) return undefined;
  return 'holds the results of other data. Name another output, or replace them with --overwrite ("overwrite": true).';
}

function isFromEarlierRun({ run, record }: LiveJob, found: Metadata): boolean {
  const startedAt = found[STARTED];
  if (startedAt === undefined || isWrittenBy(run, found)) return false;
  // Two runs may begin in one millisecond, and exactly one of them must give way.
  return `${startedAt} ${found['job-run']}` < `${record.startedAt} ${resultMetadata(run)['job-run']}`;
}

/** Identifies a data file from one job to the next. An upload is known by its path, since its prefix is new each time. */
function sourceOf({ record }: LiveJob, { key }: DataFile): string {
  const { data = '', submission = '', partitionPath = '' } = record.options ?? {};
  const upload = dataPrefix(submission);
  const [, , bucket] = data.split('/');
  return digest(
    key.startsWith(upload) ? partitionPath + key.slice(upload.length) : `s3://${bucket}/${key}`,
    32,
  );
}

/** Deletes an earlier run's results of a file for which this run has none, since they would pass for this run's. */
export async function withdrawResult(job: LiveJob, file: DataFile): Promise<void> {
  const output = openLocation(job, 'output');
  if (output === undefined || !isFolderJob(job.record)) return;
  const formats = Object.keys(EXTENSIONS) as OutputFormat[];
  const keys = new Set(formats.map((format) => output.prefix + resultName(file.name, format)));
  const source = sourceOf(job, file);
  for (const key of keys)
    if (Buffer.byteLength(key) <= MAX_KEY_BYTES)
      await removeEarlier(job, output.bucket, key, (found) => found[SOURCE] === source);
}

/**
 * Looks at what the output holds besides the `resultFiles` of this run. It deletes what earlier attempts of the job
 * left, or with `overwrite` what any earlier job did, and returns a note on whatever remains.
 */
export async function sweepOutput(job: LiveJob, resultFiles: number): Promise<string[]> {
  const output = openLocation(job, 'output');
  if (output === undefined) return [];
  const { bucket, prefix } = output;
  const { id, attempt, options } = job.record;
  const deletes = options?.overwrite === true || attempt > 1;
  const keys: string[] = [];
  let others = -resultFiles;
  async function list(): Promise<void> {
    for await (const { key } of bucket.objects(prefix)) {
      if (isOutsideTable(key.slice(prefix.length))) continue;
      others++;
      if (deletes) keys.push(key);
    }
  }
  await reach('write', bucket, prefix, list());

  if (others > 0) {
    const isUnwanted = (found: Metadata): boolean =>
      options?.overwrite === true || found['job-run']?.startsWith(`${id}.`) === true;
    const removed = await pLimit(S3_CALLS_AT_ONCE).map(keys, (key) =>
      removeEarlier(job, bucket, key, isUnwanted),
    );
    others -= removed.filter(Boolean).length;
  }
  if (others <= 0) return [];
  const remedy = options?.overwrite
    ? ''
    : ' --overwrite ("overwrite": true) deletes those that earlier jobs wrote.';
  const count = others === 1 ? '1 file' : `${others.toLocaleString('en-US')} files`;
  return [
    `The output also holds ${count} that this job did not write, which readers of the table will see.${remedy}`,
  ];
}

/** Deletes the object if an earlier run wrote it and it `matches`. Returns whether it did. */
function removeEarlier(
  job: LiveJob,
  bucket: Bucket,
  Key: string,
  matches: (found: Metadata) => boolean,
): Promise<boolean> {
  async function remove(): Promise<boolean> {
    job.signal.throwIfAborted();
    const { Metadata = {}, ETag } = (await bucket.head(Key)) ?? {};
    if (!isFromEarlierRun(job, Metadata) || !matches(Metadata)) return false;
    try {
      await bucket.s3.send(new DeleteObjectCommand({ Bucket: bucket.name, Key, IfMatch: ETag }));
      return true;
    } catch (error) {
      if (!isLostRace(error)) throw error;
      return false;
    }
  }
  return reach('write', bucket, Key, remove());
}

async function holdsFiles({ bucket, prefix }: OpenLocation): Promise<boolean> {
  const first = new ListObjectsV2Command({ Bucket: bucket.name, Prefix: prefix, MaxKeys: 1 });
  const { Contents = [] } = await reach('write', bucket, prefix, bucket.s3.send(first));
  return Contents.length > 0;
}
