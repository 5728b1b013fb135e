import { formatBytes } from '../../contracts/errors.ts';
import { fractionDone, type JobRecord, lossesOf, statusOf } from '../../contracts/jobs/record.ts';
import { counted, formatDuration, table } from '../terminal/output.ts';

const count = (value: number): string => value.toLocaleString('en-US');

export function describeJobs(jobs: readonly JobRecord[]): string {
  const rows = jobs.map((job) => [
    job.id,
    modelOf(job),
    job.name,
    statusWithProgress(job),
    job.counts ? count(job.counts.records) : '',
    failuresOf(job),
    job.createdAt.replace(/\.\d+Z$/, 'Z'),
  ]);
  return table([['ID', 'MODEL', 'NAME', 'STATUS', 'RECORDS', 'FAILED', 'CREATED'], ...rows]);
}

export function describeJob(job: JobRecord, bucket: string): string {
  const url = (key: string | undefined): string | undefined => key && `s3://${bucket}/${key}`;
  const { input, options, startedAt, endedAt, attempt } = job;
  const fields: [string, string | undefined][] = [
    ['Failed', lossesOf(job)],
    ['First error', job.firstError],
    ['Job', attempt === 1 ? job.id : `${job.id} (attempt ${attempt})`],
    ['Status', statusWithProgress(job)],
    ['Reason', job.reason],
    ['Last error', job.lastError],
    ['Model', modelOf(job) + (options?.privateModel === undefined ? '' : ' (private to this job)')],
    ['Input', `${url(input.key)} (${options?.folder ? 'a folder' : formatBytes(input.sizeBytes)})`],
    ['Outcome', outcomeOf(job)],
    ['Results', url(job.results)],
    ['Errors', url(job.errors)],
    ...(job.notes ?? []).map((note): [string, string] => ['Note', note]),
    ['Created', job.createdAt],
    ['Took', startedAt && endedAt && formatDuration(Date.parse(endedAt) - Date.parse(startedAt))],
  ];
  return table(fields.filter((field): field is [string, string] => field[1] !== undefined));
}

function outcomeOf({ counts, files }: JobRecord): string | undefined {
  if (counts === undefined) return undefined;
  const records = `${count(counts.succeeded)} scored, ${count(counts.failed)} failed`;
  if (files === undefined) return records;
  return `${records}; ${count(files.total - files.failed)} of ${count(files.total)} files could be read`;
}

function failuresOf({ counts, files }: JobRecord): string {
  if (counts === undefined) return '';
  if (!files?.failed) return count(counts.failed);
  return `${count(counts.failed)} + ${counted(files.failed, 'file')}`;
}

function modelOf({ model, modelVersion }: JobRecord): string {
  return modelVersion === undefined ? model : `${model}/${modelVersion}`;
}

function statusWithProgress(job: JobRecord): string {
  const shown = job.stage === 'scoring' && job.progress !== undefined;
  return shown ? `scoring ${Math.floor(fractionDone(job) * 100)}%` : statusOf(job);
}
