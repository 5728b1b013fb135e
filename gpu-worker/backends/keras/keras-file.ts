import { randomUUID } from 'node:crypto';
import { createWriteStream, existsSync } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import yauzl from 'yauzl';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { refuseFullDisk } from '../model-files.ts';
import { readJson } from '../tfjs/model-json.ts';
import type { KerasLayer } from './architecture.ts';
import { readWeights, textAttribute, withHdf5 } from './hdf5.ts';
import type { StoredWeights } from './weights.ts';

export interface KerasModel {
  readonly architecture: KerasLayer;
  readonly kerasMajor: number;
  /** Read as they are iterated, so that only one layer's are in memory twice. */
  readonly weights: StoredWeights;
}

const ZIP_MEMBERS = ['config.json', 'metadata.json', 'model.weights.h5'] as const;

/** Runs `use` on the model in a Keras file. The content decides the format, since Keras 2 put HDF5 in `.keras` files. */
export async function withKerasFile<Result>(
  path: string,
  use: (model: KerasModel) => Result,
): Promise<Result> {
  const name = basename(path);
  const zip = await yauzl.openPromise(path).catch(() => undefined);
  if (zip === undefined) {
    return withHdf5(path, name, async (file) => {
      const embedded = textAttribute(file, 'model_config');
      const architecture = (
        embedded === undefined ? await architectureBeside(path) : JSON.parse(embedded)
      ) as KerasLayer;
      // Only Keras 3 writes weights with no version.
      const version = textAttribute(file, 'keras_version') ?? (file.keys().includes('vars') ? '3' : '1');
      return use({
        architecture,
        kerasMajor: Number.parseInt(version, 10),
        weights: readWeights(file, architecture),
      });
    });
  }

  const folder = join(tmpdir(), `tensorlane-keras-${randomUUID()}`);
  try {
    await mkdir(folder, { mode: 0o700 });
    let entries = 0;
    let bytes = 0;
    for await (const entry of zip.eachEntry()) {
      // The library holds an entry to the size that it states.
      bytes += entry.uncompressedSize;
      checkArchiveSize(name, ++entries, bytes);
      if (!ZIP_MEMBERS.some((member) => member === entry.fileName)) continue;
      await pipeline(await zip.openReadStreamPromise(entry), createWriteStream(join(folder, entry.fileName)));
    }
    const missing = ZIP_MEMBERS.find((member) => !existsSync(join(folder, member)));
    if (missing !== undefined)
      throw new TensorlaneError('invalid', `${quote(name)} is a zip file with no ${missing}.`);
    const architecture = (await readJson(join(folder, 'config.json'))) as KerasLayer;
    const { keras_version } = (await readJson(join(folder, 'metadata.json'))) as { keras_version: string };
    return await withHdf5(join(folder, 'model.weights.h5'), name, async (file) =>
      use({
        architecture,
        kerasMajor: Number.parseInt(keras_version, 10),
        weights: readWeights(file, architecture),
      }),
    );
  } catch (error) {
    refuseFullDisk(path, error);
    throw error;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

function checkArchiveSize(name: string, entries: number, bytes: number): void {
  const { archiveEntries, archiveBytes } = MODEL_LIMITS;
  if (entries <= archiveEntries && bytes <= archiveBytes) return;
  throw new TensorlaneError(
    'too-large',
    `${quote(name)} holds more than ${archiveEntries} entries or ${archiveBytes} bytes. Export it with model.export(), and serve the folder.`,
  );
}

/** What `model.to_json()` wrote, for a file from `model.save_weights()`. */
async function architectureBeside(weights: string): Promise<unknown> {
  const candidates = [weights.replace(/([._]weights)?\.\w+$/, '.json'), join(dirname(weights), 'model.json')];
  const found = candidates.find((path) => path !== weights && existsSync(path));
  const architecture = found === undefined ? undefined : await readJson(found);
  if ('class_name' in Object(architecture)) return architecture;
  throw new TensorlaneError(
    'invalid',
    `${quote(basename(weights))} holds weights but no architecture. Save the whole model with model.save(), or put the text of model.to_json() beside it as model.json.`,
  );
}
