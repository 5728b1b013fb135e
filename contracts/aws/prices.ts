/** What the lane and a worker cost: US dollars, on demand, in us-east-1. Other regions charge more for both. */

import { HOURLY_PRICES, hasGpu, vcpusOf } from './instance-types.ts';

const DOLLARS_A_GB_SECOND = 0.0000166667;

/** Lambda's charge for a call, and about 1.3 kB of log that carries the lane's metrics. */
export const LANE_DOLLARS_A_CALL = 0.85e-6;

export const GATEWAY_MEMORY_MB = 1024;

/** A worker's disk, address, heartbeats and metrics. */
const WORKER_EXTRAS_AN_HOUR = 0.037;

/** A type that has no listed price is priced by its vCPUs, like one of its family or else the dearest of its kind. */
export function workerDollarsAnHour(type: string): number {
  const familyOf = (each: string): string => each.replace(/\..*/, '');
  const ofKind = Object.entries(HOURLY_PRICES).filter(([each]) => hasGpu(each) === hasGpu(type));
  const ofFamily = ofKind.filter(([each]) => familyOf(each) === familyOf(type));
  const perVcpu = (prices: typeof ofKind): number[] => prices.map(([each, price]) => price / vcpusOf(each));
  const rate = ofFamily.length > 0 ? Math.min(...perVcpu(ofFamily)) : Math.max(...perVcpu(ofKind));
  return (HOURLY_PRICES[type] ?? rate * vcpusOf(type)) + WORKER_EXTRAS_AN_HOUR;
}

/** One request that is in flight for an hour: the lane, and the gateway that waits for it. */
export function laneDollarsAnHour(memoryMb: number): number {
  return ((memoryMb + GATEWAY_MEMORY_MB) / 1024) * DOLLARS_A_GB_SECOND * 3600;
}

/** How many requests must be in flight on the lane, on average, for it to cost as much as one worker. */
export function breakEvenLoad(lane: { readonly memoryMb: number; readonly instanceType: string }): number {
  return workerDollarsAnHour(lane.instanceType) / laneDollarsAnHour(lane.memoryMb);
}
