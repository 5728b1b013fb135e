// SHIM
export { loadLayersModel } from './models.ts';
