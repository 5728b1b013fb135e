// SHIM
export type { Part } from '../scoring/join-results.ts';
export { contentTypeOf, joinErrors, joinResults } from '../scoring/join-results.ts';
