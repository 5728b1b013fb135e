import { createWriteStream } from 'node:fs';
import { lstat, mkdir, mkdtemp, open, rename, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { invalid, quote } from '../../contracts/errors.ts';
import {
  type ByteSink,
  importFileAccess,
  importScoring,
  type Layout,
  type Part,
  type ShardSummary,
} from '../../gpu-worker/index.ts';
import {
  type Counts,
  type Dataset,
  type DatasetOptions,
  datasetOptions,
  forEachDataset,
  reportCounts,
  sinkTo,
} from '../datasets.ts';
import { openDestination, writeThroughDisk } from '../files.ts';
import { type ProgressBar, startProgress } from '../terminal/progress.ts';

const { fileSource, bufferSource } = await importFileAccess();
const { scoreShard, joinResults } = await importScoring();

interface PredictOptions extends DatasetOptions {
  readonly output?: string;
}

interface Run {
  readonly counts: Counts;
  readonly errors: ByteSink;
  readonly bar?: ProgressBar;
}

export function define(command: Command): void {
  datasetOptions(command)
    .description(
      'Score a data set as a batch job would, with no server. Prints one JSON line for each record: ' +
        'results on stdout, and failures on stderr.',
    )
    .option(
      '-o, --output <path>',
      'write the results as a job does (CSV for CSV, Parquet for Parquet), here or to an s3:// URL; for a folder, to a folder',
    )
    .option('--no-escape-formulas', 'in CSV results, leave text such as =1+1 as it is')
    .action(async (model: string, data: string, options: PredictOptions) => {
      if (options.output === undefined) return predict(model, data, options);
      const destination = await openDestination(options.output, { data });
      await writeThroughDisk(destination, (output) => predict(model, data, { ...options, output }));
    });
}

async function predict(model: string, data: string, options: PredictOptions): Promise<void> {
  const { output } = options;
  if (output !== undefined) await refuseToOverwrite(data, output);
  // A bar would be torn up by results on the same screen.
  const hasBar = process.stderr.isTTY && (output !== undefined || !process.stdout.isTTY);
  const bar = hasBar ? startProgress('Scoring') : undefined;
  const [stdout, stderr] = [sinkTo(process.stdout), sinkTo(process.stderr)];
  const errors: ByteSink = (bytes) => {
    bar?.finish();
    return stderr(bytes);
  };
  const run = { counts: { records: 0, failed: 0 }, errors, bar };
  await forEachDataset(model, data, options, async (dataset) => {
    if (output !== undefined) return writeResults(dataset, await resultsPath(dataset, output), run);
    for await (const _ of scoreShards(dataset, { ...dataset.layout, output: 'jsonl' }, stdout, run));
  }).finally(() => bar?.finish());
  reportCounts(run.counts);
}

/** Scores shard after shard, so each can be told where its numbers start. */
async function* scoreShards(
  dataset: Dataset,
  layout: Layout,
  results: ByteSink,
  { counts, errors, bar }: Run,
): AsyncIterable<ShardSummary> {
  let firstRecord = 0;
  let firstLine: number | undefined;
  for await (const { shard: cut, spool } of dataset.shards) {
    const shard = { ...cut, firstRecord, firstLine: firstLine ?? cut.firstLine };
    const onProgress = (records: number, bytes: number): void =>
      bar?.update(
        spool ? shard.sourceEnd : shard.sourceEnd - shard.bytes + bytes,
        dataset.source.size ?? 0,
        `${counts.records + records} records`,
      );
    const source = spool ? bufferSource(dataset.source.name, spool) : dataset.source;
    const summary = await scoreShard({ ...dataset, layout, shard, source, results, errors, onProgress });
    counts.records += summary.records;
    counts.failed += summary.failed;
    counts.truncated = (counts.truncated ?? 0) + (summary.truncated ?? 0);
    firstRecord += summary.records;
    firstLine = shard.firstLine + summary.lines;
    yield summary;
  }
}

/** The results appear whole or not at all. */
async function writeResults(dataset: Dataset, path: string, run: Run): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  // A link or a device, such as /dev/stdout, must not be replaced, and may have no folder for drafts.
  const isDevice = (await lstat(path).catch(() => undefined))?.isFile() === false;
  const scratch = await mkdtemp(join(isDevice ? tmpdir() : dirname(path), '.tensorlane-'));
  const [partPath, draftPath] = [join(scratch, 'part'), join(scratch, 'draft')];
  const part = await open(partPath, 'a');
  const { failed } = run.counts;
  async function* parts(): AsyncIterable<Part> {
    const append: ByteSink = (bytes) => part.appendFile(bytes);
    for await (const summary of scoreShards(dataset, dataset.layout, append, run)) {
      yield { summary, read: () => fileSource(partPath).read() };
      await part.truncate();
    }
  }
  try {
    await pipeline(joinResults(dataset.layout, parts()), createWriteStream(isDevice ? path : draftPath));
    const hasResponse = dataset.layout.output !== 'pb' || run.counts.failed === failed;
    if (!isDevice && hasResponse) await rename(draftPath, path);
  } finally {
    await part.close();
    await rm(scratch, { recursive: true });
  }
}

/** Within a folder, results are named as in the drop folder. */
async function resultsPath({ file, source, layout }: Dataset, output: string): Promise<string> {
  const isFolder =
    file !== undefined || output.endsWith('/') || (await stat(output).catch(() => undefined))?.isDirectory();
  if (!isFolder) return output;
  if (source.name.split('/').includes('..')) throw invalid('Its name leads outside the output folder.');
  const name = source.name === '-' ? 'stdin' : source.name;
  return join(output, layout.output === 'pb' && name.endsWith('.pb') ? name : `${name}.out`);
}

async function refuseToOverwrite(data: string, output: string): Promise<void> {
  const isOutput = async (path: string): Promise<boolean> => {
    const [a, b] = await Promise.all([path, output].map((each) => stat(each).catch(() => undefined)));
    return a !== undefined && a.ino === b?.ino && a.dev === b.dev;
  };
  if ((await isOutput(data)) || (data.endsWith('.pb') && (await isOutput(dirname(data))))) {
    throw invalid(`--output ${quote(output, 200)} would overwrite the data. Name another place.`);
  }
}
