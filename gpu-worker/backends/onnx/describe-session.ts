// SHIM
export { describeSession } from './session.ts';
