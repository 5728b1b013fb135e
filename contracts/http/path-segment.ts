// SHIM
export { decodeSegment } from './target.ts';
