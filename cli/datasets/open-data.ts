import { type Command, InvalidArgumentError, Option } from 'commander';
import { messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { isIgnoredFile } from '../../contracts/jobs/keys.ts';
import { type BatchSettings, batchSettingsSchema } from '../../gpu-worker/config/batch-settings.ts';
import { type ByteSource, streamSource } from '../../gpu-worker/datasets/byte-source.ts';
import { partitionsOf } from '../../gpu-worker/datasets/partitions.ts';
import { isBadData } from '../../gpu-worker/datasets/records.ts';
import { type Split, splitDataset } from '../../gpu-worker/datasets/split.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { openModel } from '../../gpu-worker/repository/open-model.ts';
import { chooseSignature } from '../../gpu-worker/servable/choose-signature.ts';
import type { Servable } from '../../gpu-worker/servable/servable.ts';
import type { Signature } from '../../gpu-worker/tensor/signature.ts';
import { findFiles } from '../jobs/find-files.ts';
import { type ModelChoiceOptions, modelChoiceOptions } from '../model-choice.ts';
import { printable } from '../terminal-text.ts';

export interface DatasetOptions
  extends ModelChoiceOptions,
    Omit<BatchSettings, 'columns' | 'escape_formulas'> {
  readonly escapeFormulas?: boolean;
}

/** One data file, and the model that it is for. */
export interface Dataset extends Split {
  readonly servable: Servable;
  readonly signature: Signature;
  readonly source: ByteSource;
  /** Its path within the folder, if a folder was given. */
  readonly file?: string;
}

/** Shards are scored one after another here, so their size only bounds memory. */
const SHARD_BYTES = 2 ** 23;

/** Adds the arguments and flags that say what to read, and how. The flags go over `batch` in `model.yaml`. */
export function datasetOptions(command: Command): Command {
  command
    .argument('<model>', 'a folder, a file or an s3:// URL')
    .argument('<data>', 'a file in any batch format, a folder of them, an s3:// URL, or - for stdin');
  return modelChoiceOptions(command)
    .addOption(
      new Option('--format <format>', 'how to read a text file (default: from its content and name)').choices(
        batchSettingsSchema.shape.format.unwrap().options,
      ),
    )
    .option('--encoding <name>', 'of text with no byte-order mark (default: UTF-8)', parseSetting('encoding'))
    .option('--header', "a table's first row names its columns (default: from its content)")
    .option('--no-header', "a table's first row is data")
    .option('--delimiter <character>', 'one of , ; | a space, or "tab"', parseSetting('delimiter'))
    .addOption(
      new Option(
        '--escape <style>',
        'what stands before a quote inside a quoted cell (default: from the content)',
      ).choices(batchSettingsSchema.shape.escape.unwrap().options),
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
  const loaded = await openModel(model, {
    version,
    label,
    log: createLogger({ format: 'text', level: 'warn' }),
  });
  try {
    const flags = {
      format,
      encoding,
      header,
      delimiter,
      escape: options.escape,
      decimal,
      escape_formulas: options.escapeFormulas === false ? false : undefined,
    };
    const given = Object.fromEntries(Object.entries(flags).filter(([, value]) => value !== undefined));
    const servable = { ...loaded, config: { ...loaded.config, batch: { ...loaded.config.batch, ...given } } };
    const signature = chooseSignature(servable, options.signature);
    const noted = new Set<string>();
    for (const { file, source, location } of files) {
      try {
        const split = await splitDataset(source, {
          servable,
          signature,
          shardBytes: SHARD_BYTES,
          partitions: partitionsOf(location),
        });
        if (split.layout.format === 'empty') continue;
        for (const note of split.layout.notes.filter((text) => !noted.has(text))) {
          noted.add(note);
          process.stderr.write(`note: ${printable(note)}\n`);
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
  if (wanted.length === 0) throw new TensorlaneError('invalid', `${quote(data, 200)} holds no data files.`);
  return wanted.map(({ path, source }) => ({
    file: folder ? path : undefined,
    source: { ...source, name: path },
    location: folder ? `${location}/${path}` : location,
  }));
}
