// SHIM
export type { ScoringModel } from './run-records.ts';
