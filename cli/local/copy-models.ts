import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';
import { MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { importDevSupport } from '../../gpu-worker/index.ts';
import type { ObjectStore } from '../embedded-aws/object-store.ts';

const { holdsModel } = await importDevSupport();

/**
 * Copies a repository, or one model's folder, into the bucket. A version that the folder has ends up as an exact
 * copy. Other versions and models, such as pushed ones, stay. Files that are already there are left untouched.
 */
export async function copyModels(folder: string, store: ObjectStore, bucket: string): Promise<void> {
  if (!(await stat(folder).catch(() => undefined))?.isDirectory()) {
    throw new TensorlaneError('not-found', `--models is ${quote(folder, 200)}, which is not a folder.`);
  }
  const prefix = await prefixFor(folder);
  const keys = new Set<string>();
  for await (const path of filesIn(folder)) {
    const [key, file] = [prefix + path, join(folder, path)];
    keys.add(key);
    const stored = store.objects(bucket).get(key);
    if (stored !== undefined && stored.etag === (await etagOf(file))) continue;
    store.put(bucket, { ...(await store.receive(createReadStream(file))), key, headers: {} }, 'Put');
  }
  const versions = new Set([...keys].map(versionFolderOf));
  for (const key of [...store.objects(bucket).keys()]) {
    const version = versionFolderOf(key);
    if (version !== undefined && versions.has(version) && !keys.has(key)) store.delete(bucket, key);
  }
}

async function prefixFor(folder: string): Promise<string> {
  const model = `${MODELS_PREFIX}${basename(resolve(folder))}/`;
  if (await holdsModel(folder)) return `${model}1/`;
  const names = await readdir(folder);
  const numbered = names.filter((name) => /^\d+$/.test(name));
  for (const name of numbered) if (await holdsModel(join(folder, name))) return model;
  // Its settings name a model's file that lies further in, such as onnx/model.onnx.
  return numbered.length === 0 && names.includes('model.yaml') ? `${model}1/` : MODELS_PREFIX;
}

/** Follows links, as a checkout of a model hub is made of them, but never round in a ring. */
async function* filesIn(folder: string, ancestors: readonly string[] = []): AsyncGenerator<string> {
  const real = await realpath(folder);
  if (ancestors.includes(real)) return;
  for (const name of await readdir(folder)) {
    if (name.startsWith('.')) continue;
    const entry = await stat(join(folder, name));
    if (entry.isFile()) yield name;
    if (!entry.isDirectory()) continue;
    for await (const path of filesIn(join(folder, name), [...ancestors, real])) yield `${name}/${path}`;
  }
}

async function etagOf(file: string): Promise<string> {
  const md5 = createHash('md5');
  for await (const chunk of createReadStream(file)) md5.update(chunk);
  return `"${md5.digest('hex')}"`;
}

function versionFolderOf(key: string): string | undefined {
  return key.startsWith(MODELS_PREFIX) ? /^[^/]+\/[^/]+\/\d+\//.exec(key)?.[0] : undefined;
}
