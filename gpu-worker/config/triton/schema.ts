// SHIM
export { configType } from './read-config.ts';
