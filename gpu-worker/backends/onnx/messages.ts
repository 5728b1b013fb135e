// SHIM
export type { Node } from './onnx-file.ts';
export { decode, encode, makeModel, makeNode, makeValue, TYPE_NUMBERS } from './onnx-file.ts';
