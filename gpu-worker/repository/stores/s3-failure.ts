// SHIM
export { s3Failure } from './s3-store.ts';
