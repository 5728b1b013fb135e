// SHIM
export { checkTensorFlow } from './gpu-checks.ts';
