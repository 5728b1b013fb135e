import pLimit from 'p-limit';
import { type Bucket, unlessGarbled } from '../../contracts/aws/bucket.ts';
import { type LaneVerdict, readVerdict, standingUnfit } from '../../contracts/fleet/lane.ts';
import { LANE_LOAD_PREFIX, type LoadReport, readLaneRoute } from '../../contracts/fleet/lane-routing.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import type { LaneView } from './lane-policy.ts';

const CALLS_AT_ONCE = 32;
/** Several times as many as it takes to wake the fleet. Any others wait for the next run. */
const MAX_REPORTS = 1000;

export interface LaneObservation extends Pick<LaneView, 'reachable' | 'reports' | 'unfit'> {
  /** Deletes the reports, once what they say has been saved. */
  forgetReports(): Promise<unknown>;
}

/** Reads what gateways and the lane have left in the bucket. */
export async function observeLane(
  bucket: Bucket,
  workers: readonly Pick<Heartbeat, 'loading' | 'totals'>[],
  now: number,
): Promise<LaneObservation> {
  const limit = pLimit(CALLS_AT_ONCE);
  const keys = (await bucket.list(LANE_LOAD_PREFIX)).slice(0, MAX_REPORTS).map(({ key }) => key);
  const names = workers.flatMap(({ loading = [], totals = [] }) => [
    ...loading,
    ...totals.map(({ name }) => name),
  ]);
  const used = [...new Set(names)];
  const [route, reports, verdicts] = await Promise.all([
    workers.length > 0 ? readLaneRoute(bucket) : undefined,
    limit.map(keys, (key) => bucket.getJson<LoadReport>(key).catch(unlessGarbled)),
    limit.map(used, (name) => readVerdict(bucket, name)),
  ]);
  return {
    reachable: route !== undefined && route.fault === undefined,
    reports: reports.flatMap((report) => (report?.version === 1 ? report.models : [])),
    unfit: new Set(used.filter((_, at) => needsWorker(verdicts[at], now))),
    forgetReports: () => limit.map(keys, (key) => bucket.delete(key)),
  };
}

/** The lane is not asked again while a worker is up, so only a verdict that came of a mishap is let lapse. */
function needsWorker(verdict: LaneVerdict | undefined, now: number): boolean {
  const wasMishap = verdict?.unfit?.kind === 'unavailable' || Boolean(verdict?.interruptions);
  return (wasMishap ? standingUnfit(verdict, now) : verdict?.unfit) !== undefined;
}
