import { createWriteStream, statSync } from 'node:fs';
import { mkdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join, resolve, sep } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/bucket.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import type { JobRecord } from '../../contracts/jobs.ts';
import { isWrittenBy } from '../../contracts/jobs-ending.ts';
import { ERRORS_SUFFIX, RESULTS_SUFFIX } from '../../contracts/jobs-keys.ts';
import { runOf } from '../../contracts/jobs-rules.ts';
import { startProgress } from '../progress.ts';
import { printable } from '../terminal-text.ts';

const FILES_AT_ONCE = 16;

/**
 * Fetches an ended job's results to `output`. With none, one file's results go to stdout unless that is a
 * terminal, and otherwise to `<name>.out` in the current folder.
 */
export async function fetchResults(
  bucket: Bucket,
  job: JobRecord,
  output: string | undefined,
): Promise<void> {
  const fallback = basename(job.name) + RESULTS_SUFFIX;
  if (job.options?.folder) {
    if (output === '-')
      throw new TensorlaneError('invalid', "A folder's results cannot go to stdout. Give --output a folder.");
    if (job.results !== undefined) await fetchFolder(bucket, job, job.results, output ?? fallback);
    return;
  }

  const open = async (key: string): Promise<Readable> => {
    const body = await openResult(bucket, job, key);
    if (body !== undefined) return body;
    throw new TensorlaneError(
      'not-found',
      `${quote(key, 200)} has been deleted, or replaced by a later job.`,
    );
  };
  if (output === '-' || (output === undefined && !process.stdout.isTTY)) {
    if (job.results !== undefined)
      await pipeline(await open(job.results), process.stdout, { end: false }).catch(unlessPipeClosed);
    return;
  }
  const intoFolder =
    output !== undefined &&
    (output.endsWith(sep) || statSync(output, { throwIfNoEntry: false })?.isDirectory());
  const path = intoFolder ? join(output, fallback) : (output ?? fallback);
  const errorsPath = path.replace(/\.out$/, '') + ERRORS_SUFFIX;
  if (job.results !== undefined) report(await save(await open(job.results), path));
  if (job.errors !== undefined) report(await save(await open(job.errors), errorsPath));
  // An earlier run's errors would seem to belong to these results.
  else if (job.results !== undefined) await rm(errorsPath, { force: true });
}

async function fetchFolder(bucket: Bucket, job: JobRecord, prefix: string, folder: string): Promise<void> {
  const objects = await bucket.list(prefix);
  const bar = startProgress('Fetching');
  const root = join(resolve(folder), sep);
  let done = 0;
  await pLimit(FILES_AT_ONCE).map(objects, async ({ key }) => {
    const path = join(root, key.slice(prefix.length));
    // A key may hold "..", which must not lead out of the folder.
    const body = path.startsWith(root) ? await openResult(bucket, job, key) : undefined;
    if (body !== undefined) await save(body, path);
    bar.update(++done, objects.length);
  });
  bar.finish();
  report(join(folder, sep));
}

/** Nothing, unless this very run wrote it. */
async function openResult(bucket: Bucket, job: JobRecord, key: string): Promise<Readable | undefined> {
  const object = await bucket.get(key);
  const body = object?.Body as Readable | undefined;
  if (isWrittenBy(runOf(job), object?.Metadata)) return body;
  body?.destroy();
  return undefined;
}

/** A file appears whole or not at all, unless it is a device or a pipe, which must not be replaced. */
async function save(body: Readable, path: string): Promise<string> {
  const draft = statSync(path, { throwIfNoEntry: false })?.isFile() === false ? path : `${path}.partial`;
  await mkdir(dirname(path), { recursive: true });
  await pipeline(body, createWriteStream(draft));
  if (draft !== path) await rename(draft, path);
  return path;
}

function report(path: string): void {
  process.stderr.write(`Saved ${printable(path)}\n`);
}

/** As when the results are piped into `head`. */
function unlessPipeClosed(error: NodeJS.ErrnoException): void {
  if (error.code !== 'EPIPE') throw error;
}
