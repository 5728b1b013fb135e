// SHIM
export { carriedMembers, JsonLinesWriter } from '../json/write.ts';
