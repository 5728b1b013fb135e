// SHIM
export { s3Source } from './s3-objects.ts';
