import { readFile } from 'node:fs/promises';
import { basename, dirname, join, normalize, sep } from 'node:path';
import { invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { decodeLeniently } from '../../platform/decode-text.ts';
import { elementCount } from '../../tensor/tensor.ts';
import { refusePointer } from '../model-files.ts';
import type { Artifacts, WeightSpec } from './library.ts';

interface WeightGroup {
  readonly paths: readonly string[];
  readonly weights: readonly WeightSpec[];
}

const STORED_BYTES: Readonly<Record<string, number>> = {
  bool: 1,
  uint8: 1,
  uint16: 2,
  float16: 2,
  int32: 4,
  float32: 4,
  complex64: 8,
};

export async function readJson(path: string): Promise<unknown> {
  try {
    return JSON.parse(decodeLeniently(await readFile(path)));
  } catch (cause) {
    const message = `${quote(basename(path))} cannot be read as JSON: ${messageOf(cause)}`;
    throw new TensorlaneError('invalid', message, { cause });
  }
}

/** Reads a TF.js `model.json`, and the weight files that it lists. */
export async function readModelJson(path: string): Promise<Artifacts> {
  const json = ((await readJson(path)) ?? {}) as Partial<Artifacts> & {
    weightsManifest?: readonly WeightGroup[];
  };
  const { modelTopology, weightsManifest = [] } = json;
  if (typeof modelTopology !== 'object' || modelTopology === null) {
    const remedy =
      'class_name' in Object(json)
        ? ' It is a Keras architecture: put its weights, an .h5 file, beside it.'
        : '';
    throw invalid(`${quote(basename(path))} has no "modelTopology", so it is not a TF.js model.${remedy}`);
  }
  const groups: Buffer[] = [];
  for (const group of weightsManifest) groups.push(await readGroup(dirname(path), group));
  return {
    ...json,
    modelTopology,
    weightSpecs: weightsManifest.flatMap(({ weights }) => weights),
    weightData: new Uint8Array(Buffer.concat(groups)).buffer,
  };
}

async function readGroup(folder: string, { paths, weights }: WeightGroup): Promise<Buffer> {
  const shards: Buffer[] = [];
  for (const path of paths) {
    if (normalize(path).split(sep)[0] === '..') {
      throw invalid(`The weight file ${quote(path)} is outside the model's folder.`);
    }
    shards.push(
      await readFile(join(folder, path)).catch((cause: NodeJS.ErrnoException) => {
        const reason = cause.code === 'ENOENT' ? 'is missing' : `cannot be read (${cause.code})`;
        throw new TensorlaneError('invalid', `The weight file ${quote(path)} ${reason}.`, { cause });
      }),
    );
    await refusePointer(join(folder, path));
  }
  const bytes = Buffer.concat(shards);
  let expected = 0;
  for (const { shape, dtype, quantization } of weights) {
    expected += elementCount(shape) * (STORED_BYTES[quantization?.dtype ?? dtype] ?? Number.NaN);
  }
  // Strings have no fixed size, and so cannot be checked.
  if (Number.isNaN(expected) || bytes.length === expected) return bytes;
  throw invalid(
    `The weights in ${quote(paths.join(', '))} are ${bytes.length} bytes, but the model needs ${expected}. A file is cut short, or from another model.`,
  );
}
