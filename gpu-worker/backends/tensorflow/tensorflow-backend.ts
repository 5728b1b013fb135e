/** TensorFlow's two formats: the SavedModel, and the frozen graph. */
import { readdir, readFile, stat } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { messageOf, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import type { Backend, LoadOptions, TensorModel } from '../backend.ts';
import { type FileBackend, fileBackend, needsOf } from '../file-backend.ts';
import { refusePointer, refuseStandIn } from '../model-files.ts';
import { checked, openCApi } from './c-api.ts';
import { type Endpoint, fullName, readPlan } from './graph/plan.ts';
import { loadGraph } from './load-graph.ts';
import { graphDefOpener, type SessionOpener } from './session.ts';

export const GRAPH_FILE = 'saved_model.pb';

export const savedModelBackend: Backend = {
  name: 'savedmodel',
  settings: ['tags', 'op_libraries', 'threads', 'precision'],
  triton: {
    platform: 'tensorflow_savedmodel',
    backend: 'tensorflow',
    default_model_filename: 'model.savedmodel',
  },

  detect(files, { filename = '.' }) {
    const folders =
      posix.basename(filename) === GRAPH_FILE
        ? [posix.dirname(filename)]
        : [filename, posix.join(filename, 'model.savedmodel')];
    const paths = files.map(({ path }) => path);
    const folder = folders.find((each) => paths.includes(posix.join(each, GRAPH_FILE)));
    if (folder === undefined) return undefined;
    return {
      backend: 'savedmodel',
      ...needsOf(files, folder),
      devices: ['cpu', 'gpu'],
      runsIn: 'tensorflow',
      load: (directory, options) => loadSavedModel(join(directory, folder), options),
    };
  },
};

export const graphDefBackend: FileBackend = fileBackend({
  name: 'graphdef',
  usualName: 'model.graphdef',
  // A SavedModel's own `.pb` files are not frozen graphs, even while the rest of it has not arrived.
  pattern: /^(?!(saved_model|keras_metadata|fingerprint)\.pb$).+\.(graphdef|pb)$/,
  settings: ['op_libraries', 'threads', 'precision'],
  triton: {
    platform: 'tensorflow_graphdef',
    backend: 'tensorflow',
    default_model_filename: 'model.graphdef',
  },
  runsIn: 'tensorflow',
  load: loadGraphDef,
});

async function loadGraphDef(path: string, options: LoadOptions): Promise<TensorModel> {
  const toEndpoint = ({ name, graphName = name, shape }: TensorSpec): Endpoint => ({
    name,
    tensor: fullName(graphName),
    shape,
  });
  const declared = options.declared && {
    inputs: options.declared.inputs.map(toEndpoint),
    outputs: options.declared.outputs.map(toEndpoint),
  };
  const [plan, api] = await Promise.all([readPlan({ format: 'graphdef', file: path, declared }), openCApi()]);
  const open: SessionOpener = async (graph, sessionOptions) =>
    graphDefOpener(api, await readFile(path))(graph, sessionOptions);
  return loadGraph(api, { format: 'graphdef', path, plan, bytes: (await stat(path)).size, open }, options);
}

async function loadSavedModel(path: string, options: LoadOptions): Promise<TensorModel> {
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
  // TensorFlow would take the three lines of a Git LFS pointer for a vocabulary.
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

/** The files of a whole checkpoint: its index and its shards. Each shard's name says how many there are. */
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
