import type { Dataset, File, Group } from 'h5wasm/node';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { isModel, type KerasLayer, layersOf, nameOf } from './architecture.ts';
import type { StoredWeight, StoredWeights } from './weights.ts';

/** Runs `read` on an open HDF5 file. `name` is what the user calls it. */
export async function withHdf5<Result>(
  path: string,
  name: string,
  read: (file: File) => Promise<Result>,
): Promise<Result> {
  const h5wasm = await import('h5wasm/node');
  await h5wasm.ready;
  const file = new h5wasm.File(path, 'r');
  if (file.file_id < 0) {
    throw new TensorlaneError('invalid', `${quote(name)} is cut short, or is not a Keras file.`);
  }
  try {
    return await read(file);
  } finally {
    file.close();
  }
}

export function textAttribute(group: Group, name: string): string | undefined {
  const value = group.attrs[name]?.value;
  return typeof value === 'string' ? value : undefined;
}

export function readWeights(file: File, model: KerasLayer): StoredWeights {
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

/** The layout of `.keras` and `.weights.h5` files: a tree of groups, named for each layer's class and its turn. */
function* weightsByClass(root: Group | null, model: KerasLayer): StoredWeights {
  const turns = new Map<string, number>();
  for (const layer of layersOf(model)) {
    const name = snakeCase(layer.class_name);
    const turn = turns.get(name) ?? 0;
    turns.set(name, turn + 1);
    const group = child(child(root, 'layers'), turn === 0 ? name : `${name}_${turn}`);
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
  return {
    shape: shape ?? [],
    values: typeof value === 'object' ? (value as Float32Array) : [Number(value)],
  };
}

/** As Keras does it: `Conv2DTranspose` is `conv2d_transpose`, and `ReLU` is `re_lu`. */
function snakeCase(name: string): string {
  return name
    .replace(/(.)([A-Z][a-z]+)/g, '$1_$2')
    .replace(/([a-z])([A-Z])/g, '$1_$2')
    .toLowerCase();
}
