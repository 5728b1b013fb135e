import { readFile, stat } from 'node:fs/promises';
import type { TensorSpec } from '../../tensor/signature.ts';
import type { Backend, LoadedModel, LoadOptions } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { type CApi, checked, openCApi, type Pointer } from './c-api.ts';
import { type Endpoint, fullName } from './graph/plan.ts';
import { readPlan } from './graph/read-plan.ts';
import { loadGraph } from './load-graph.ts';

/** A SavedModel's own `.pb` files are not frozen graphs, even while the rest of it has not arrived. */
const FILE_NAME = /^(?!(saved_model|keras_metadata|fingerprint)\.pb$).+\.(graphdef|pb)$/;

export const graphDefBackend: Backend = fileBackend('model.graphdef', FILE_NAME, load);

async function load(path: string, options: LoadOptions): Promise<LoadedModel> {
  const declared = options.declared && {
    inputs: options.declared.inputs.map(toEndpoint),
    outputs: options.declared.outputs.map(toEndpoint),
  };
  const [plan, api] = await Promise.all([readPlan({ format: 'graphdef', file: path, declared }), openCApi()]);
  const open = async (graph: Pointer, sessionOptions: Pointer): Promise<Pointer> => {
    await importGraph(api, graph, await readFile(path));
    return checked(api, (status) => api.newSession(graph, sessionOptions, status));
  };
  return loadGraph(api, { format: 'graphdef', path, plan, bytes: (await stat(path)).size, open }, options);
}

function toEndpoint({ name, graphName = name, shape }: TensorSpec): Endpoint {
  return { name, tensor: fullName(graphName), shape };
}

async function importGraph(api: CApi, graph: Pointer, bytes: Buffer): Promise<void> {
  const buffer = api.newBuffer(bytes, bytes.length);
  const options = api.newImportOptions();
  try {
    await checked(api, (status) => api.importGraph(graph, buffer, options, status));
  } finally {
    api.deleteImportOptions(options);
    api.deleteBuffer(buffer);
  }
}
