// SHIM
export { supervise } from '../supervisor.ts';
