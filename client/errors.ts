// SHIM
export { RequestError, requireSuccess } from './connection.ts';
