// SHIM
export type { Repository as Catalog } from './repository.ts';
export type { ModelRef, ModelStatus, VersionStatus } from './status.ts';
