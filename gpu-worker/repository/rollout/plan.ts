import { type RolloutConfig, TRIAL_LIMITS, type TrialConfig } from '../../config/model-config.ts';
import type { KnownRollout } from './record.ts';

/** When this many versions in a row have failed, the fault is not in the versions. */
const MAX_FALLBACKS = 10;

export interface Plan {
  /** What unlabelled requests should get. */
  readonly stable?: number;
  /** The version to try as a canary or a shadow. */
  readonly candidate?: number;
  /** Every version that should be in memory, including unusable ones that others stand in for. */
  readonly wanted: ReadonlySet<number>;
  /** Why unlabelled requests must get no version, not even the one that they had. */
  readonly withheld?: string;
}

/** Decides which of a model's `versions`, highest first, to serve. An older one stands in for an unusable one. */
export function planVersions(
  versions: readonly number[],
  { versions: policy = { kind: 'latest', count: 1 }, labels = {}, trial }: RolloutConfig,
  record: KnownRollout,
  usable: (version: number) => boolean = () => true,
): Plan {
  const allowed = policy.kind === 'specific' ? versions.filter((v) => policy.versions.includes(v)) : versions;
  const labelled = Object.values(labels).filter((version) => versions.includes(version));
  const named = [...labelled, ...(policy.kind === 'latest' ? [] : allowed)];
  // A lone version is served whatever the record says.
  if (record.unreadable !== undefined && allowed.length > 1) {
    const withheld = `Any of its versions may have been rolled back, since ${record.unreadable}`;
    return { wanted: new Set(named), withheld };
  }

  const standing = allowed.filter((version) => record.rolledBack[version] === undefined);
  // A version that was rolled back is still better than none.
  const eligible = standing.length > 0 ? standing : allowed;

  const isOnTrial = (version: number): boolean =>
    version > (record.promoted ?? -1) &&
    (version >= (trial?.version ?? Infinity) || version === record.canary?.version);
  // The lowest version has nothing to be tried against.
  const candidates = standing.slice(0, -1).filter(isOnTrial);
  const onTrial = new Set(candidates);
  const proven = eligible.filter((version) => !onTrial.has(version));

  const served = take(proven, policy.kind === 'latest' ? policy.count : 1, usable);
  const stable = served.find(usable);
  // A later version that is not on trial itself ends a canary's trial.
  const tried = take(
    candidates.filter((version) => version > (stable ?? -1)),
    1,
    usable,
  );
  return {
    stable,
    candidate: tried.find(usable),
    wanted: new Set([...served, ...tried, ...named]),
  };
}

/** How a plan's `candidate` is tried. One that was pushed as a canary keeps the limits of the model's settings. */
export function trialOf(
  candidate: number | undefined,
  { trial }: RolloutConfig,
  { canary }: KnownRollout,
): TrialConfig | undefined {
  if (candidate === undefined) return undefined;
  return canary?.version === candidate ? { ...TRIAL_LIMITS, ...trial, mode: 'canary', ...canary } : trial;
}

/**
 * As `planVersions`, but a version that was rolled back stands in when no other is usable. A worker gets that by
 * keeping what it has loaded. This is for a process that keeps nothing. A version on trial never stands in.
 */
export function planWithLastResort(
  ...[versions, config, record, usable]: Parameters<typeof planVersions>
): Plan {
  const plan = planVersions(versions, config, record, usable);
  if (plan.stable !== undefined || plan.withheld !== undefined) return plan;
  const { stable } = planVersions(versions, config, { ...record, rolledBack: {} }, usable);
  return stable === undefined ? plan : { ...plan, stable, wanted: new Set([stable, ...plan.wanted]) };
}

/** The first versions, as far as it takes to find `count` usable ones. */
function take(versions: readonly number[], count: number, usable: (version: number) => boolean): number[] {
  const taken: number[] = [];
  let found = 0;
  for (const version of versions) {
    if (found === count || taken.length - found === MAX_FALLBACKS) break;
    taken.push(version);
    if (usable(version)) found++;
  }
  return taken;
}
