import { readdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { messageOf, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import type { Backend, LoadOptions, TensorModel } from '../backend.ts';
import { refusePointer, refuseStandIn } from '../stand-in-files.ts';
import { checked, openCApi } from './c-api.ts';
import { readPlan } from './graph/read-plan.ts';
import { loadGraph } from './load-graph.ts';
import type { SessionOpener } from './session.ts';

const GRAPH_FILE = 'saved_model.pb';

export const savedModelBackend: Backend = { find, load };

async function find(path: string): Promise<string | undefined> {
  const folders = basename(path) === GRAPH_FILE ? [dirname(path)] : [path, join(path, 'model.savedmodel')];
  for (const folder of folders) if ((await sizeOf(join(folder, GRAPH_FILE))) !== undefined) return folder;
  return undefined;
}

async function load(path: string, options: LoadOptions): Promise<TensorModel> {
  const file = join(path, GRAPH_FILE);
  await refuseStandIn(file);
  const [plan, api] = await Promise.all([
    readPlan({ format: 'savedmodel', file, tags: options.tags }),
    openCApi(),
  ]);
  if (plan.hasVariables && (await sizeOf(join(path, 'tfhub_module.pb'))) !== undefined) {
    throw new TensorlaneError(
      'unsupported',
      'It is a TF1 Hub module, whose weights only Python can restore. Use its TF2 version, or export it again: ' +
        'module = tensorflow_hub.load(path); tf.saved_model.save(module, new_path, signatures=module.signatures["default"])',
    );
  }
  const weights = (await readdir(join(path, 'variables')).catch(() => [])).map((name) => `variables/${name}`);
  // TensorFlow loads a model without its weights and says nothing, and then fails every request.
  const lostWeights = plan.hasVariables ? await missing(path, checkpointFiles(weights)) : [];
  const assets = plan.assets.map(({ filename }) => `assets/${filename}`);
  const lostAssets = await missing(path, assets);
  // An asset that fills a table fails the load below. Some exports list one that nothing opens.
  if (lostWeights.length > 0 || (lostAssets.length > 0 && plan.ops.includes('ReadFile'))) {
    throw incomplete([...lostWeights, ...lostAssets]);
  }
  // TensorFlow would take a pointer's three lines for a vocabulary.
  for (const name of [...weights, ...assets]) {
    if ((await stat(join(path, name)).catch(() => undefined))?.isFile())
      await refusePointer(join(path, name));
  }
  const sizes = await Promise.all([GRAPH_FILE, ...weights].map((name) => sizeOf(join(path, name))));
  const { tags } = plan;
  const open: SessionOpener = (graph, sessionOptions) =>
    checked(api, (status) =>
      api.loadSavedModel(sessionOptions, null, path, tags, tags.length, graph, null, status),
    ).catch((cause) => {
      throw new TensorlaneError('precondition', `TensorFlow cannot load it: ${messageOf(cause)}`, { cause });
    });
  const bytes = sizes.reduce((sum: number, size) => sum + (size ?? 0), 0);
  const model = await loadGraph(api, { format: 'savedmodel', path, plan, bytes, open }, options).catch(
    (error) => {
      throw lostAssets.some((name) => messageOf(error).includes(name)) ? incomplete(lostAssets) : error;
    },
  );
  if (lostAssets.length > 0) options.log.warn(`${path} lacks ${quoteAll(lostAssets)}, and loaded without`);
  return model;
}

/** The index, and as many shards as the names of those that are present say there are. */
function checkpointFiles(present: readonly string[]): string[] {
  const count = present.map((name) => /\.data-\d{5}-of-(\d{5})$/.exec(name)?.[1]).find(Boolean) ?? '00001';
  const shard = (_: unknown, index: number): string =>
    `variables/variables.data-${String(index).padStart(5, '0')}-of-${count}`;
  return ['variables/variables.index', ...Array.from({ length: Number(count) }, shard)];
}

async function missing(folder: string, names: readonly string[]): Promise<string[]> {
  const sizes = await Promise.all(names.map((name) => sizeOf(join(folder, name))));
  return names.filter((_, index) => sizes[index] === undefined);
}

function incomplete(names: readonly string[]): TensorlaneError {
  return new TensorlaneError(
    'precondition',
    `The SavedModel lacks ${quoteAll(names)}. Copy its whole folder.`,
  );
}

async function sizeOf(file: string): Promise<number | undefined> {
  return (await stat(file).catch(() => undefined))?.size;
}
