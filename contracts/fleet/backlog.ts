// SHIM
export { readBacklog } from './scaling.ts';
