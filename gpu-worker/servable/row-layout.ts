// SHIM

export { joinRows, sliceInputs } from '../tensor/tensor.ts';
export { type RowLayout, rowLayout } from './call.ts';
