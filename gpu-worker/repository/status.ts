import { quoteAll } from '../../contracts/errors.ts';
import type { ModelStatus, VersionStatus } from './catalog.ts';
import type { FoundModel } from './layout.ts';
import type { Resident } from './resident.ts';
import type { Plan } from './rollout/plan.ts';
import type { RolloutRecord } from './rollout/record.ts';
import type { TrafficSplit } from './rollout/traffic-split.ts';
import type { Versions } from './versions.ts';

/** Starts the reason of a version that was rolled back. */
export const ROLLED_BACK = 'Rolled back: ';

/** All that is known of one model on this worker. */
export interface ModelState {
  readonly found: FoundModel;
  readonly problem?: string;
  readonly enabled: boolean;
  readonly versions: Versions;
  readonly record: RolloutRecord;
  readonly plan: Plan;
  readonly current: Resident | undefined;
  readonly trial: TrafficSplit | undefined;
}

export function statusOf(state: ModelState): ModelStatus {
  const { found, enabled, versions, plan, current, trial } = state;
  const known = new Set(enabled ? versions.found.keys() : []);
  for (const [version, slot] of versions.slots) if (slot.resident || slot.unloading > 0) known.add(version);
  return {
    name: found.name,
    versions: [...known].sort((a, b) => b - a).map((version) => versionStatusOf(version, state)),
    labels: versions.config.labels ?? {},
    defaultVersion: current?.servable.version ?? plan.stable,
    reason: problemOf(state),
    trial: trial && {
      mode: trial.config.mode,
      version: trial.candidateVersion,
      percent: trial.config.percent,
    },
  };
}

function versionStatusOf(version: number, { versions, record, plan, current }: ModelState): VersionStatus {
  const { resident, loading, unloading = 0, failure } = versions.slots.get(version) ?? {};
  const obstacle = versions.obstacleTo(version);
  const rolledBack = record.rolledBack[version] && ROLLED_BACK + record.rolledBack[version];
  if (!plan.wanted.has(version) && version !== current?.servable.version) {
    if (obstacle?.state === 'failed' && !rolledBack) return { version, ...obstacle };
    return { version, state: unloading > 0 ? 'unloading' : 'unloaded', reason: rolledBack };
  }
  if (resident !== undefined) {
    const ignored = resident.servable.ignored.join(' ') || undefined;
    const stale = failure && `Its new files or settings failed, so the old ones serve: ${failure.reason}`;
    return {
      version,
      state: 'available',
      reason: stale ?? rolledBack ?? ignored,
    };
  }
  if (obstacle !== undefined) return { version, ...obstacle };
  return {
    version,
    state: loading ? 'loading' : unloading > 0 ? 'unloading' : 'standby',
    reason: rolledBack,
  };
}

function problemOf({ found, problem, enabled, versions, plan }: ModelState): string | undefined {
  if (problem !== undefined) return problem;
  if (plan.withheld !== undefined) return plan.withheld;
  if (versions.found.size === 0) return describeEmpty(found);
  const policy = versions.config.versions;
  if (!enabled || plan.wanted.size > 0 || policy?.kind !== 'specific') return undefined;
  const present = [...versions.found.keys()].slice(0, 20).join(', ');
  return `Its settings name version ${policy.versions.join(', ')}, but ${found.location} has only ${present}.`;
}

export function describeEmpty({ location, files }: FoundModel): string {
  const names = new Set(files.map(({ path }) => path.replace(/\/.*/s, '/')));
  const holds = names.size === 0 ? '' : ` It holds ${quoteAll(names, 8)}.`;
  return `${location} has no version.${holds} Put the model in a folder whose name is a number, such as 1/.`;
}
