// SHIM
export { loadGraphModel } from './models.ts';
