// SHIM
export { toHalfPrecision } from './rewrites.ts';
