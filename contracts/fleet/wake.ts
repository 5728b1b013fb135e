// SHIM
export { announceModelChange, type WakeMarker, wakeFleet } from './signals.ts';
