// SHIM
export { fromTfjs, toTfjs } from './library.ts';
