// SHIM
export { optionsMetadata, readOptions } from './messages.ts';
