// SHIM
export { lastLiveCallAt } from './statistics.ts';
