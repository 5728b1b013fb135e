import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Command, InvalidArgumentError } from 'commander';
import { invalid, quote } from '../../contracts/errors.ts';
import {
  type InputRecord,
  importFileAccess,
  importScoring,
  type ReadyRecord,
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

const { bufferSource } = await importFileAccess();
const { openShard, readShard, groupRecords, joinInputs } = await importScoring();
const { carriedMembers, JsonLinesWriter, encodePredictRequest } = await importScoring();

interface ConvertOptions extends DatasetOptions {
  readonly output: string;
  readonly batchSize: number;
  readonly modelName?: string;
}

export function define(command: Command): void {
  datasetOptions(command)
    .description(
      'Turn a data set into serialized PredictRequest files, each named N.pb after its first record. ' +
        'Prints one JSON line for each record, with its id and the request that holds it.',
    )
    .requiredOption('-o, --output <folder>', 'a new or empty folder, here or as an s3:// URL')
    .option('--batch-size <rows>', 'the most records in one request', parseCount, 1)
    .option('--model-name <name>', "the model that the requests name (default: its folder's)")
    .action(async (model: string, data: string, options: ConvertOptions) => {
      const destination = await openDestination(options.output, { data });
      if ((await destination.list()).some((name) => /^\d+\.pb$/.test(name))) {
        throw invalid(
          `${quote(options.output, 200)} already holds requests, which would be mixed with these. Name another folder.`,
        );
      }
      await writeThroughDisk(destination, (output) => convert(model, data, { ...options, output }));
    });
}

async function convert(model: string, data: string, options: ConvertOptions): Promise<void> {
  await mkdir(options.output, { recursive: true });
  const counts = { records: 0, failed: 0 };
  const [stdout, stderr] = [sinkTo(process.stdout), sinkTo(process.stderr)];
  await forEachDataset(model, data, options, async (dataset) => {
    if (dataset.layout.format === 'openai') {
      throw invalid(
        "The file is in OpenAI's batch format, which holds requests and no tensors. Score it with tensorlane predict.",
      );
    }
    const errors = new JsonLinesWriter({ file: dataset.file });
    for await (const batch of batchesOf(dataset, options.batchSize)) {
      await stdout(Buffer.from(await writeRequests(batch, dataset, options, counts, errors)));
      if (errors.length > 0) await stderr(Buffer.concat(errors.take()));
    }
  });
  reportCounts(counts);
}

function parseCount(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It is a whole number from 1 to 999999.');
}

async function* batchesOf(dataset: Dataset, size: number): AsyncIterable<InputRecord[]> {
  const layout = { ...dataset.layout, output: 'jsonl' } as const;
  let batch: InputRecord[] = [];
  let line: number | undefined;
  for await (const { shard, spool } of dataset.shards) {
    const source = spool ? bufferSource(dataset.source.name, spool) : dataset.source;
    const firstLine = line ?? shard.firstLine;
    const reading = openShard(layout, { ...dataset, source, shard: { ...shard, firstLine } });
    for await (const records of readShard(layout, reading)) {
      for (const record of records) {
        if (batch.push({ signature: reading.signature, ...record }) < size) continue;
        yield batch;
        batch = [];
      }
    }
    line = reading.line;
  }
  yield batch;
}

/** Writes a request for each shape among the records, and returns the lines that say where each record went. */
async function writeRequests(
  batch: readonly InputRecord[],
  dataset: Dataset,
  { output, modelName = dataset.servable.name }: ConvertOptions,
  counts: Counts,
  errors: InstanceType<typeof JsonLinesWriter>,
): Promise<string> {
  const numbers = new Map(batch.map((record) => [record, counts.records++]));
  const places = new Map<InputRecord, string>();
  for (const group of groupRecords(batch, dataset)) {
    const first = group[0] as ReadyRecord;
    const { signature = dataset.signature } = first;
    const name = `${numbers.get(first)}.pb`;
    const spec = { name: modelName, signature: signature.name };
    await writeFile(join(output, name), encodePredictRequest({ spec, inputs: joinInputs(group, signature) }));
    for (const [row, record] of group.entries()) places.set(record, `"request":"${name}","row":${row}`);
  }

  let lines = '';
  for (const [record, number] of numbers) {
    if (record.failure === undefined) {
      lines += `{"record":${number}${carriedMembers(record.carried ?? [])},${places.get(record)}}\n`;
    } else {
      counts.failed++;
      errors.addFailure(number, record);
    }
  }
  return lines;
}
