// SHIM
export { type ModelSources, modelSourcesEnvironment, readModelSources } from '../wiring.ts';
