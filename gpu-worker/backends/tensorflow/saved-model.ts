import { readdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { messageOf, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import type { Backend, LoadedModel, LoadOptions } from '../backend.ts';
import { checked, openCApi } from './c-api.ts';
import type { GraphPlan } from './graph/plan.ts';
import { readPlan } from './graph/read-plan.ts';
import { loadGraph } from './load-graph.ts';

const GRAPH_FILE = 'saved_model.pb';

export const savedModelBackend: Backend = { find, load };

async function find(path: string): Promise<string | undefined> {
  const folders = basename(path) === GRAPH_FILE ? [dirname(path)] : [path, join(path, 'model.savedmodel')];
  for (const folder of folders) if ((await sizeOf(join(folder, GRAPH_FILE))) !== undefined) return folder;
  return undefined;
}

async function load(path: string, options: LoadOptions): Promise<LoadedModel> {
  const file = join(path, GRAPH_FILE);
  const [plan, api] = await Promise.all([
    readPlan({ format: 'savedmodel', file, tags: options.tags }),
    openCApi(),
  ]);
  const weights = (await readdir(join(path, 'variables')).catch(() => [])).map((name) => `variables/${name}`);
  await checkWhole(path, plan, weights);
  const sizes = await Promise.all([GRAPH_FILE, ...weights].map((name) => sizeOf(join(path, name))));
  const { tags } = plan;
  return loadGraph(
    api,
    {
      format: 'savedmodel',
      path,
      plan,
      bytes: sizes.reduce((sum: number, size) => sum + (size ?? 0), 0),
      open: (graph, sessionOptions) =>
        checked(api, (status) =>
          api.loadSavedModel(sessionOptions, null, path, tags, tags.length, graph, null, status),
        ).catch((cause) => {
          throw new TensorlaneError('precondition', `TensorFlow cannot load it: ${messageOf(cause)}`, {
            cause,
          });
        }),
    },
    options,
  );
}

/** TensorFlow loads a model without its weights and says nothing, and then fails every request. */
async function checkWhole(
  path: string,
  { hasVariables, assets }: GraphPlan,
  weights: readonly string[],
): Promise<void> {
  const needed = assets.map(({ filename }) => `assets/${filename}`);
  if (hasVariables) {
    const count = weights.map((name) => /\.data-\d{5}-of-(\d{5})$/.exec(name)?.[1]).find(Boolean) ?? '00001';
    needed.push('variables/variables.index');
    for (let shard = 0; shard < Number(count); shard++) {
      needed.push(`variables/variables.data-${String(shard).padStart(5, '0')}-of-${count}`);
    }
  }
  const sizes = await Promise.all(needed.map((name) => sizeOf(join(path, name))));
  const missing = needed.filter((_, index) => sizes[index] === undefined);
  if (missing.length === 0) return;
  throw new TensorlaneError(
    'precondition',
    `The SavedModel lacks ${quoteAll(missing)}. Copy its whole folder.`,
  );
}

async function sizeOf(file: string): Promise<number | undefined> {
  return (await stat(file).catch(() => undefined))?.size;
}
