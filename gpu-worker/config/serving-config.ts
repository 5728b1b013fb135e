// SHIM
export type { BatchingConfig, ServingConfig } from './model-config.ts';
