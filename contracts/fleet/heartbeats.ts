// SHIM
export {
  HEARTBEAT_LIFETIME_SECONDS,
  HEARTBEAT_SECONDS,
  type Heartbeat,
  orderDrain,
  readHeartbeats,
  type WorkerState,
  withdrawDrain,
} from './signals.ts';
