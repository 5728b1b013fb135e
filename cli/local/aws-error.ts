// SHIM
export { AwsError } from '../embedded-aws/wire.ts';
