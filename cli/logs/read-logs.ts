// SHIM
export { type LogQuery, readLogs } from '../logs.ts';
