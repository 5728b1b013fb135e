// SHIM
export { GATEWAY_METRICS, type GatewayMetric } from './metrics.ts';
