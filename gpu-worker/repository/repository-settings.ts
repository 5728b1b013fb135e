// SHIM
export type { NamedModel } from './discovery.ts';
export { deploymentRoot } from './layout.ts';
export { fleetRepositorySettings, type RepositorySettings } from './repository.ts';
