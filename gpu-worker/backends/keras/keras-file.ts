/** Reads the architecture and the weights from Keras's files: HDF5, or a zip that holds HDF5. */
import { randomUUID } from 'node:crypto';
import { createWriteStream, existsSync } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Dataset, File, Group } from 'h5wasm/node';
import yauzl from 'yauzl';
import { invalid, quote } from '../../../contracts/errors.ts';
import type { Shape } from '../../tensor/tensor.ts';
import { archiveBudget, refuseFullDisk } from '../model-files.ts';
import { readJson } from '../tfjs/model-json.ts';
import { isModel, type KerasLayer, layersOf, nameOf } from './architecture.ts';

export interface StoredWeight {
  readonly shape: Shape;
  readonly values: ArrayLike<number>;
}

/** Layers that together cover a model, each with its weights in Keras's order. */
export type StoredWeights = Iterable<readonly [KerasLayer, readonly StoredWeight[]]>;

export interface KerasModel {
  readonly architecture: KerasLayer;
  readonly kerasVersion: string;
  readonly kerasMajor: number;
  /** Whether the architecture came from a file beside this one. */
  readonly weightsOnly: boolean;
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
  const useFile = (file: File, architecture: KerasLayer, kerasVersion: string, weightsOnly = false): Result =>
    use({
      architecture,
      kerasVersion,
      kerasMajor: Number.parseInt(kerasVersion, 10),
      weightsOnly,
      weights: readWeights(file, architecture),
    });
  const zip = await yauzl.openPromise(path).catch(() => undefined);
  if (zip === undefined) {
    return withHdf5(path, name, async (file) => {
      const embedded = textAttribute(file, 'model_config');
      const architecture = embedded === undefined ? await architectureBeside(path) : JSON.parse(embedded);
      // Only Keras 3 writes weights with no version.
      const version = textAttribute(file, 'keras_version') ?? (file.keys().includes('vars') ? '3' : '1');
      return useFile(file, architecture, version, embedded === undefined);
    });
  }

  const folder = join(tmpdir(), `tensorlane-keras-${randomUUID()}`);
  try {
    await mkdir(folder, { mode: 0o700 });
    const spend = archiveBudget(path, 'Export it with model.export(), and serve the folder.');
    for await (const entry of zip.eachEntry()) {
      // The stated size can be trusted: yauzl refuses an entry that exceeds it.
      spend(entry.uncompressedSize);
      if (!ZIP_MEMBERS.some((member) => member === entry.fileName)) continue;
      await pipeline(await zip.openReadStreamPromise(entry), createWriteStream(join(folder, entry.fileName)));
    }
    const missing = ZIP_MEMBERS.find((member) => !existsSync(join(folder, member)));
    if (missing !== undefined) throw invalid(`${quote(name)} is a zip file with no ${missing}.`);
    const architecture = (await readJson(join(folder, 'config.json'))) as KerasLayer;
    const { keras_version } = (await readJson(join(folder, 'metadata.json'))) as { keras_version: string };
    const weights = join(folder, 'model.weights.h5');
    return await withHdf5(weights, name, async (file) => useFile(file, architecture, keras_version));
  } catch (error) {
    refuseFullDisk(path, error);
    throw error;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** What `model.to_json()` wrote, for a file from `model.save_weights()`. */
async function architectureBeside(weights: string): Promise<unknown> {
  const candidates = [weights.replace(/([._]weights)?\.\w+$/, '.json'), join(dirname(weights), 'model.json')];
  const found = candidates.find((path) => path !== weights && existsSync(path));
  const architecture = found === undefined ? undefined : await readJson(found);
  if ('class_name' in Object(architecture)) return architecture;
  throw invalid(
    `${quote(basename(weights))} holds weights but no architecture. Save the whole model with model.save(), or put the text of model.to_json() beside it as model.json.`,
  );
}

/** Runs `read` on an open HDF5 file. `name` is what the user calls it. */
async function withHdf5<Result>(
  path: string,
  name: string,
  read: (file: File) => Promise<Result>,
): Promise<Result> {
  const h5wasm = await import('h5wasm/node');
  await h5wasm.ready;
  const file = new h5wasm.File(path, 'r');
  if (file.file_id < 0) throw invalid(`${quote(name)} is cut short, or is not a Keras file.`);
  try {
    return await read(file);
  } finally {
    file.close();
  }
}

function textAttribute(group: Group, name: string): string | undefined {
  const value = group.attrs[name]?.value;
  return typeof value === 'string' ? value : undefined;
}

function readWeights(file: File, model: KerasLayer): StoredWeights {
  if (file.keys().includes('model_weights')) return weightsByName(file.get('model_weights') as Group, model);
  return file.keys().includes('vars') ? weightsByClass(file, model) : weightsByName(file, model);
}

/** The layout of `.h5` files: a group for each top-level layer, which lists its weights in an attribute. */
function* weightsByName(root: Group, model: KerasLayer): StoredWeights {
  for (const layer of layersOf(model)) {
    const group = root.get(nameOf(layer)) as Group | null;
    // A long list is split over `weight_names0`, `weight_names1` and so on.
    const names = Object.entries(group?.attrs ?? {})
      .filter(([key]) => key.startsWith('weight_names'))
      .sort(([a], [b]) => a.localeCompare(b, 'en', { numeric: true }))
      .flatMap(([, attribute]) => Array.from((attribute.value ?? []) as string[]));
    yield [layer, names.map((name) => toWeight(group?.get(name) as Dataset))];
  }
}

/** The layout of `.keras` and `.weights.h5` files: a tree of groups, named for each layer's class and its index among that class. */
function* weightsByClass(root: Group | null, model: KerasLayer): StoredWeights {
  const counts = new Map<string, number>();
  for (const layer of layersOf(model)) {
    const name = snakeCase(layer.class_name);
    const index = counts.get(name) ?? 0;
    counts.set(name, index + 1);
    const group = child(child(root, 'layers'), index === 0 ? name : `${name}_${index}`);
    if (isModel(layer)) yield* weightsByClass(group, layer);
    else yield [layer, variablesIn(group)];
  }
}

function variablesIn(group: Group | null): StoredWeight[] {
  if (group === null) return [];
  const own = child(group, 'vars');
  return [
    ...(own?.keys() ?? []).map((_, index) => toWeight(own?.get(String(index)) as Dataset)),
    ...['cell', 'layer', 'forward_layer', 'backward_layer'].flatMap((part) =>
      variablesIn(child(group, part)),
    ),
  ];
}

function child(group: Group | null, name: string): Group | null {
  return group?.keys().includes(name) ? (group.get(name) as Group) : null;
}

function toWeight({ shape, value }: Dataset): StoredWeight {
  const values = typeof value === 'object' ? (value as Float32Array) : [Number(value)];
  return { shape: shape ?? [], values };
}

/** As Keras does it: `Conv2DTranspose` is `conv2d_transpose`, and `ReLU` is `re_lu`. */
function snakeCase(name: string): string {
  return name
    .replace(/(.)([A-Z][a-z]+)/g, '$1_$2')
    .replace(/([a-z])([A-Z])/g, '$1_$2')
    .toLowerCase();
}
