/** What `predict` and `convert` share: their flags, the walk over the data files, and their output. */
import { once } from 'node:events';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { invalid, messageOf, quote } from '../contracts/errors.ts';
import { isIgnoredFile } from '../contracts/jobs/keys.ts';
import {
  type BatchSettings,
  type ByteSink,
  type ByteSource,
  importFileAccess,
  importModelLoader,
  importScoring,
  type ScoringModel,
  type Signature,
  type Split,
} from '../gpu-worker/index.ts';
import { findFiles } from './files.ts';
import { type HubOptions, hubOptions, MODEL_HELP } from './flags/hub.ts';
import { type ModelChoiceOptions, modelChoiceOptions } from './flags/shared.ts';
import { localModel } from './hub/model-argument.ts';
import { tell } from './terminal/output.ts';

const { answerLine, batchSettingsSchema, isBadData, splitDataset, chooseSignature, truncationNote } =
  await importScoring();
const { streamSource, partitionsOf } = await importFileAccess();
const { loadFromLocation } = await importModelLoader();

export interface DatasetOptions
  extends ModelChoiceOptions,
    HubOptions,
    Omit<BatchSettings, 'columns' | 'escape_formulas'> {
  readonly escapeFormulas?: boolean;
}

/** One data file, and the model that it is for. */
export interface Dataset extends Split {
  readonly servable: ScoringModel;
  readonly signature: Signature;
  readonly source: ByteSource;
  /** Its path within the folder, if a folder was given. */
  readonly file?: string;
}

/** Shards are scored one after another here, so their size only bounds memory. */
const SHARD_BYTES = 2 ** 23;

/** Adds the arguments and flags that say what to read, and how. The flags override `batch` in `model.yaml`. */
export function datasetOptions(command: Command): Command {
  hubOptions(command)
    .argument('<model>', MODEL_HELP)
    .argument('<data>', 'a file in any batch format, a folder of them, an s3:// URL, or - for stdin');
  const choice = (name: 'format' | 'escape', value: string, help: string): Option =>
    new Option(`--${name} <${value}>`, help).choices(batchSettingsSchema.shape[name].unwrap().options);
  return modelChoiceOptions(command)
    .addOption(choice('format', 'format', 'how to read a text file (default: from its content and name)'))
    .option('--encoding <name>', 'of text with no byte-order mark (default: UTF-8)', parseSetting('encoding'))
    .option('--header', "a table's first row names its columns (default: from its content)")
    .option('--no-header', "a table's first row is data")
    .option('--delimiter <character>', 'one of , ; | a space, or "tab"', parseSetting('delimiter'))
    .addOption(
      choice(
        'escape',
        'style',
        'what stands before a quote inside a quoted cell (default: from the content)',
      ),
    )
    .option('--decimal <character>', 'the decimal mark: . or ,', parseSetting('decimal'));
}

function parseSetting(name: 'encoding' | 'delimiter' | 'decimal'): (text: string) => unknown {
  return (text) => {
    const { data, error } = batchSettingsSchema.shape[name].safeParse(/^(tab|\\t)$/.test(text) ? '\t' : text);
    if (error) throw new InvalidArgumentError(`${error.issues[0]?.message}.`);
    return data;
  };
}

/** Loads the model, and calls `work` for each file. In a folder, a file that cannot be read fails alone. */
export async function forEachDataset(
  model: string,
  data: string,
  options: DatasetOptions,
  work: (dataset: Dataset) => Promise<void>,
): Promise<void> {
  const files = await findData(data);
  const { modelVersion: version, label, format, encoding, header, delimiter, decimal } = options;
  const loaded = await loadFromLocation(await localModel(model, options), { version, label });
  try {
    const escape_formulas = options.escapeFormulas === false ? false : undefined;
    const flags = { format, encoding, header, delimiter, escape: options.escape, decimal, escape_formulas };
    const given = Object.fromEntries(Object.entries(flags).filter(([, value]) => value !== undefined));
    const servable: ScoringModel = {
      name: loaded.name,
      version: loaded.version,
      config: { ...loaded.config, batch: { ...loaded.config.batch, ...given } },
      signatures: loaded.signatures,
      batched: loaded.batched,
      infer: (call) => loaded.infer(call),
      answerLine: (request, signal) => answerLine(loaded, request, signal),
    };
    const signature = chooseSignature(servable, options.signature);
    const noted = new Set<string>();
    for (const { file, source, location } of files) {
      try {
        const partitions = partitionsOf(location);
        const split = await splitDataset(source, {
          servable,
          signature,
          shardBytes: SHARD_BYTES,
          partitions,
        });
        if (split.layout.format === 'empty') continue;
        for (const note of split.layout.notes.filter((text) => !noted.has(text))) {
          noted.add(note);
          tell(`note: ${note}`);
        }
        await work({ ...split, servable, signature, source, file });
      } catch (error) {
        if (file === undefined || !isBadData(error)) throw error;
        process.stderr.write(`error: ${quote(file, 200)}: ${messageOf(error)}\n`);
        process.exitCode = 1;
      }
    }
  } finally {
    await loaded.close();
  }
}

async function findData(data: string): Promise<{ file?: string; source: ByteSource; location: string }[]> {
  if (data === '-') return [{ source: streamSource('-', process.stdin), location: data }];
  const { location, folder, files } = await findFiles('The data', data);
  const { compare } = new Intl.Collator('en', { numeric: true });
  const wanted = files
    .filter(({ path }) => !folder || !isIgnoredFile(path))
    .sort((a, b) => compare(a.path, b.path));
  if (wanted.length === 0) throw invalid(`${quote(data, 200)} holds no data files.`);
  return wanted.map(({ path, source }) => ({
    file: folder ? path : undefined,
    source: { ...source, name: path },
    location: folder ? `${location}/${path}` : location,
  }));
}

/** A sink that waits for a slow reader, and ends the program quietly when the reader, such as `head`, has gone. */
export function sinkTo(stream: NodeJS.WriteStream): ByteSink {
  stream.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
    process.exit();
  });
  return async (bytes) => {
    if (!stream.write(bytes)) await once(stream, 'drain');
  };
}

export interface Counts {
  records: number;
  failed: number;
  truncated?: number;
}

/** Prints the counts, and makes the program fail if any record did. */
export function reportCounts({ records, failed, truncated }: Counts): void {
  if (truncated) process.stderr.write(`note: ${truncationNote(truncated)}\n`);
  process.stderr.write(`${records - failed} done, ${failed} failed\n`);
  if (failed > 0) process.exitCode = 1;
}
