// SHIM
export { uploadIf } from './s3-objects.ts';
