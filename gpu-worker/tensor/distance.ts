// SHIM
export { distance } from './tensor.ts';
