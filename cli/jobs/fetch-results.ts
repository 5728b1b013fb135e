import { basename } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { isWrittenBy } from '../../contracts/jobs/ending.ts';
import { ERRORS_SUFFIX, RESULTS_SUFFIX } from '../../contracts/jobs/keys.ts';
import type { JobRecord } from '../../contracts/jobs/record.ts';
import { runOf } from '../../contracts/jobs/rules.ts';
import { contentTypeOf } from '../../gpu-worker/datasets/writers/join.ts';
import { type Content, type Destination, FILES_AT_ONCE, openDestination } from '../destination.ts';
import { startProgress } from '../progress.ts';
import { printable } from '../terminal-text.ts';

/** Beside Parquet results, errors would stop pandas from reading the folder. It passes over such a name, as Spark does. */
const PARQUET_ERRORS = '_errors/';

export type Output = Destination | 'stdout' | undefined;

/** What `--output` names. */
export async function openOutput(output: string | undefined, own: Bucket, data?: string): Promise<Output> {
  if (output === undefined) return undefined;
  return output === '-' ? 'stdout' : openDestination(output, { own, data });
}

/**
 * Fetches an ended job's results to `output`. With none, one file's results go to stdout unless that is a
 * terminal, and otherwise to `<name>.out` in the current folder.
 */
export async function fetchResults(bucket: Bucket, job: JobRecord, output: Output): Promise<void> {
  const fallback = basename(job.name) + RESULTS_SUFFIX;
  if (job.options?.folder) {
    if (output === 'stdout')
      throw new TensorlaneError('invalid', "A folder's results cannot go to stdout. Give --output a folder.");
    if (job.results !== undefined)
      await fetchFolder(bucket, job, job.results, output ?? (await openDestination(fallback)));
    return;
  }

  const open = async (key: string): Promise<Content> => {
    const content = await openResult(bucket, job, key);
    if (content === undefined) throw gone(quote(key, 200));
    return content;
  };
  if (output === 'stdout' || (output === undefined && !process.stdout.isTTY)) {
    if (job.results !== undefined)
      await pipeline((await open(job.results)).chunks, process.stdout, { end: false }).catch(
        unlessPipeClosed,
      );
    return;
  }
  const destination = output ?? (await openDestination(fallback));
  const save = async (key: string, path: string): Promise<void> => {
    await destination.save(path, await open(key));
    report(path);
  };
  const path = output?.isFolder ? destination.inside(fallback) : destination.path;
  const errorsPath = path.replace(/\.out$/, '') + ERRORS_SUFFIX;
  if (job.results !== undefined) await save(job.results, path);
  if (job.errors !== undefined) await save(job.errors, errorsPath);
  // An earlier run's errors would seem to belong to these results.
  else if (job.results !== undefined) await destination.remove(errorsPath);
}

async function fetchFolder(
  bucket: Bucket,
  job: JobRecord,
  prefix: string,
  folder: Destination,
): Promise<void> {
  // A key may hold "..", which must not lead out of the folder.
  const names = (await bucket.list(prefix))
    .map(({ key }) => key.slice(prefix.length))
    .filter((name) => !name.split('/').includes('..'));
  const saved = new Set<string>();
  const files = new Set<string>();
  let hasParquet = false;
  const bar = startProgress('Fetching');
  const limit = pLimit(FILES_AT_ONCE);
  async function fetchOne(name: string, place: string): Promise<void> {
    const content = await openResult(bucket, job, prefix + name);
    if (content === undefined) return;
    hasParquet ||= content.type === contentTypeOf({ output: 'parquet' });
    await folder.save(folder.inside(place), content);
    files.add(dataFileOf(name));
    bar.update(saved.add(place).size, names.length);
  }
  try {
    const isErrors = (name: string): boolean => name.endsWith(ERRORS_SUFFIX);
    await limit.map(
      names.filter((name) => !isErrors(name)),
      (name) => fetchOne(name, name),
    );
    await limit.map(names.filter(isErrors), (name) =>
      fetchOne(name, hasParquet ? PARQUET_ERRORS + name : name),
    );
  } finally {
    limit.clearQueue();
    bar.finish();
  }

  const { total = 0 } = job.files ?? {};
  const missing = total - files.size;
  if (missing > 0) throw gone(`What the job wrote for ${missing} of its ${total} files`);
  // What an earlier run left for one of these files would seem to be this run's.
  const stale = [...files]
    .flatMap((file) => [file + RESULTS_SUFFIX, file + ERRORS_SUFFIX, PARQUET_ERRORS + file + ERRORS_SUFFIX])
    .filter((name) => !saved.has(name));
  await limit.map(stale, (name) => folder.remove(folder.inside(name)));
  report(`${folder.path.replace(/\/$/, '')}/`);
}

function dataFileOf(name: string): string {
  const suffix = [RESULTS_SUFFIX, ERRORS_SUFFIX].find((each) => name.endsWith(each));
  return suffix === undefined ? name : name.slice(0, -suffix.length);
}

/** Nothing, unless this very run wrote it. */
async function openResult(bucket: Bucket, job: JobRecord, key: string): Promise<Content | undefined> {
  const { Body, Metadata, ContentLength = 0, ContentType } = (await bucket.get(key)) ?? {};
  const chunks = Body as Readable;
  if (isWrittenBy(runOf(job), Metadata)) return { chunks, sizeBytes: ContentLength, type: ContentType };
  chunks?.destroy();
  return undefined;
}

function gone(what: string): TensorlaneError {
  return new TensorlaneError('not-found', `${what} has been deleted, or replaced by a later job.`);
}

function report(path: string): void {
  process.stderr.write(`Saved ${printable(path)}\n`);
}

/** As when the results are piped into `head`. */
function unlessPipeClosed(error: NodeJS.ErrnoException): void {
  if (error.code !== 'EPIPE') throw error;
}
