// SHIM
export { withMapsAsTensors } from './rewrites.ts';
