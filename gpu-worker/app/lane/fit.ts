/** Whether a model fits the CPU lane, and when to ask again, as pure functions. */
import { formatBytes } from '../../../contracts/errors.ts';
import { LANE_LIMITS, type LaneNeeds, type LaneVerdict, type Unfit } from '../../../contracts/fleet/lane.ts';

const HOUR_MS = 3_600_000;
/** A store that is down soon comes back. */
const OUTAGE_MS = 10_000;
/** One interruption may be the fault of the request, or of another model that held memory. */
const INTERRUPTIONS_TO_SET_ASIDE = 2;

/** What the lane has for models. */
export interface Room {
  readonly memoryBytes: number;
  readonly diskBytes: number;
}

/** Models get half of the function's memory, as on a worker. The runtimes, a load's copies and the runs need the rest. */
export function roomIn(memoryBytes: number, diskBytes: number): Room {
  return { memoryBytes: memoryBytes / 2, diskBytes };
}

/** What one version takes. */
export interface Footprint {
  readonly memoryBytes: number;
  readonly fileBytes: number;
  /** Its Python environment in the bucket, which other versions may share. */
  readonly environment?: {
    readonly id: string;
    readonly packedBytes: number;
    readonly unpackedBytes: number;
  };
}

export function needsOf(footprints: readonly Footprint[]): LaneNeeds {
  const environments = new Map(footprints.map(({ environment }) => [environment?.id, environment]));
  const needs = { memoryBytes: 0, diskBytes: 0, fetchBytes: 0 };
  for (const { memoryBytes, fileBytes } of footprints) {
    needs.memoryBytes += memoryBytes;
    needs.diskBytes += fileBytes;
    needs.fetchBytes += fileBytes;
  }
  for (const environment of environments.values()) {
    const { packedBytes = 0, unpackedBytes = 0 } = environment ?? {};
    // Each part lies on the disk while it is unpacked.
    needs.diskBytes += packedBytes + unpackedBytes;
    needs.fetchBytes += packedBytes;
  }
  return needs;
}

export function whyTooLarge(
  { memoryBytes, diskBytes, fetchBytes }: LaneNeeds,
  room: Room,
): Unfit | undefined {
  const exceeds = (needed: number, what: string, available: number): Unfit => ({
    kind: 'too-large',
    reason: `It needs about ${formatBytes(needed)} of ${what}, and the CPU lane has ${formatBytes(available)} for models.`,
  });
  if (memoryBytes > room.memoryBytes) return exceeds(memoryBytes, 'memory', room.memoryBytes);
  if (diskBytes > room.diskBytes) return exceeds(diskBytes, 'disk', room.diskBytes);
  const seconds = Math.ceil(fetchBytes / LANE_LIMITS.fetchBytesPerSecond);
  if (seconds <= LANE_LIMITS.fetchSeconds) return undefined;
  return {
    kind: 'too-large',
    reason: `Its ${formatBytes(fetchBytes)} would take ${seconds} s to fetch, and the CPU lane allows ${LANE_LIMITS.fetchSeconds}.`,
  };
}

export function whyTooSlow(runMs: number): Unfit | undefined {
  if (runMs <= LANE_LIMITS.runSeconds * 1000) return undefined;
  return {
    kind: 'too-slow',
    reason: `Its example took ${Math.ceil(runMs / 1000)} s on the CPU lane, which allows ${LANE_LIMITS.runSeconds}.`,
  };
}

/** A change to a model has it checked at once. This is for what changes unannounced, such as an outside bucket. */
export function withRecheck(unfit: Unfit, now: number): LaneVerdict['unfit'] {
  return { ...unfit, recheckAt: now + (unfit.kind === 'unavailable' ? OUTAGE_MS : HOUR_MS) };
}

/** Whether a model has interrupted the lane so often that not even a check may load it before `recheckAt`. */
export function isSetAside({ interruptions = 0 }: Pick<LaneVerdict, 'interruptions'>): boolean {
  return interruptions >= INTERRUPTIONS_TO_SET_ASIDE;
}

/** Counts a crash or a hang. From the second in a row, the model is left to the fleet for an hour, then two, then four. */
export function afterInterruption(
  before: number,
  { kind, reason }: Unfit,
  now: number,
): Pick<LaneVerdict, 'interruptions' | 'unfit'> {
  const interruptions = before + 1;
  if (!isSetAside({ interruptions })) return { interruptions, unfit: undefined };
  const recheckAt = now + HOUR_MS * 2 ** (interruptions - INTERRUPTIONS_TO_SET_ASIDE);
  return {
    interruptions,
    unfit: { kind, reason: `${reason} That makes ${interruptions} calls in a row.`, recheckAt },
  };
}
