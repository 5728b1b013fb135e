import { randomUUID } from 'node:crypto';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf } from '../../contracts/errors.ts';
import { LANE_LOAD_PREFIX, type LoadReport, type ModelLoad } from '../../contracts/fleet/lane-routing.ts';
import type { Telemetry } from '../telemetry.ts';

/** What became of one request to the lane. */
export type LaneUse =
  | { readonly outcome: 'answered'; readonly ms: number; readonly cold: boolean }
  | { readonly outcome: 'failed' | 'throttled' };

/** The lane's load as one instance of the gateway sees it. It is pure, so that a simulation can drive it. */
export class LoadTally {
  private readonly models = new Map<string, ModelLoad>();
  private addedAt = 0;
  private reportedAt = Number.NEGATIVE_INFINITY;
  private troubleReportedAt = Number.NEGATIVE_INFINITY;
  /** A report costs as much as 80 ms of the lane, so a trickle of requests is never reported. */
  private readonly leastBusyMs: number;
  private readonly intervalMs: number;

  constructor(reuseMs: number) {
    this.leastBusyMs = 2 * reuseMs;
    this.intervalMs = 6 * reuseMs;
  }

  /** Gives a report when one is due. */
  add(name: string, use: LaneUse, now: number): LoadReport | undefined {
    // What was left over when the traffic stopped says nothing about the present.
    if (now - this.addedAt > 10 * this.intervalMs) this.models.clear();
    this.addedAt = now;
    this.models.set(name, withUse(this.models.get(name) ?? { name, ...NO_LOAD }, use));

    const models = [...this.models.values()];
    if (use.outcome === 'answered') {
      const busyMs = models.reduce((sum, model) => sum + model.busyMs, 0);
      if (busyMs < this.leastBusyMs || now - this.reportedAt < this.intervalMs) return undefined;
    } else if (now - this.troubleReportedAt < this.intervalMs) return undefined;
    else this.troubleReportedAt = now;
    this.reportedAt = now;
    this.models.clear();
    return { version: 1, models };
  }
}

const NO_LOAD = { calls: 0, busyMs: 0, warmCalls: 0, warmMs: 0, failures: 0, throttles: 0 } as const;

function withUse(load: ModelLoad, use: LaneUse): ModelLoad {
  if (use.outcome !== 'answered') {
    const field = use.outcome === 'failed' ? 'failures' : 'throttles';
    return { ...load, [field]: load[field] + 1 };
  }
  const warm = use.cold ? {} : { warmCalls: load.warmCalls + 1, warmMs: load.warmMs + use.ms };
  return { ...load, calls: load.calls + 1, busyMs: load.busyMs + use.ms, ...warm };
}

/** Never rejects: a lost report only delays the scaler. */
export async function sendReport(bucket: Bucket, report: LoadReport, telemetry: Telemetry): Promise<void> {
  try {
    await bucket.putJson(LANE_LOAD_PREFIX + randomUUID(), report);
  } catch (error) {
    telemetry.log({ level: 'warn', msg: `Cannot report the CPU lane's load: ${messageOf(error)}` });
  }
}
