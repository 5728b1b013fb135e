import { readFile, stat } from 'node:fs/promises';
import type { TensorSpec } from '../../tensor/signature.ts';
import type { Backend, LoadOptions, TensorModel } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { openCApi } from './c-api.ts';
import { type Endpoint, fullName } from './graph/plan.ts';
import { readPlan } from './graph/read-plan.ts';
import { loadGraph } from './load-graph.ts';
import { graphDefOpener, type SessionOpener } from './session.ts';

/** A SavedModel's own `.pb` files are not frozen graphs, even while the rest of it has not arrived. */
const FILE_NAME = /^(?!(saved_model|keras_metadata|fingerprint)\.pb$).+\.(graphdef|pb)$/;

export const graphDefBackend: Backend = fileBackend('model.graphdef', FILE_NAME, load);

async function load(path: string, options: LoadOptions): Promise<TensorModel> {
  const declared = options.declared && {
    inputs: options.declared.inputs.map(toEndpoint),
    outputs: options.declared.outputs.map(toEndpoint),
  };
  const [plan, api] = await Promise.all([readPlan({ format: 'graphdef', file: path, declared }), openCApi()]);
  const open: SessionOpener = async (graph, sessionOptions) =>
    graphDefOpener(api, await readFile(path))(graph, sessionOptions);
  return loadGraph(api, { format: 'graphdef', path, plan, bytes: (await stat(path)).size, open }, options);
}

function toEndpoint({ name, graphName = name, shape }: TensorSpec): Endpoint {
  return { name, tensor: fullName(graphName), shape };
}
