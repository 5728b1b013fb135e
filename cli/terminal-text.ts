// SHIM
export { formatDuration, printable } from './terminal/output.ts';
