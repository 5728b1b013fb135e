/** TensorFlow's two formats: the SavedModel, and the frozen graph. */
import { join, posix } from 'node:path';
import type { Backend } from '../backend.ts';
import { type FileBackend, fileBackend, needsOf } from '../file-backend.ts';

/** Imported by the first load, so that detecting a model needs no native code. */
const loaders = () => import('./load-graph.ts');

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
      load: async (directory, options) =>
        (await loaders()).loadSavedModel(join(directory, folder, GRAPH_FILE), options),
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
  load: async (file, options) => (await loaders()).loadGraphDef(file, options),
});
