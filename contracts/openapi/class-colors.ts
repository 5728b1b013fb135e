// SHIM
export { classColor, OUTSIDE_CLASS } from './model-docs.ts';
