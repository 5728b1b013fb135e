// SHIM
export { GPU_RUNS_AT_ONCE, runsAtOnce } from './backend.ts';
