// SHIM
export { type ServerOptions, serverOptions, stopSignal } from '../flags/server.ts';
