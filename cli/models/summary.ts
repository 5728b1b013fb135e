import type { DescribedVersion } from '../../contracts/fleet/model-descriptions.ts';
import { type IndexEntry, importRepository } from '../../gpu-worker/index.ts';
import { table } from '../terminal/output.ts';
import { type DeployedModel, rolloutPlanOf } from './deployed-model.ts';

const { isUploading, describeEmpty, ROLLED_BACK } = await importRepository();

export interface VersionSummary {
  readonly version: number;
  /** `unseen` is in the bucket, and no worker has looked at it yet. */
  readonly state: DescribedVersion['state'] | 'uploading' | 'unseen';
  /** The share of unlabelled calls that it answers, or that are copied to a shadow. */
  readonly traffic?: { readonly role: 'default' | 'canary' | 'shadow'; readonly percent: number };
  readonly labels: readonly string[];
  readonly reason?: string;
}

/** What `tensorlane models --json` prints of one model. */
export interface ModelSummary {
  readonly name: string;
  readonly reason?: string;
  /** Highest first. */
  readonly versions: readonly VersionSummary[];
}

/** With workers up, traffic is as they report it. With none, it is as the next one will route it. */
export function summarize(model: DeployedModel, awake: boolean): ModelSummary {
  const { found, config, record, description } = model;
  const { stable, candidate } = rolloutPlanOf(model);
  const planned =
    candidate === undefined ? undefined : config.trial && { ...config.trial, version: candidate };
  const { defaultVersion, trial } =
    awake && description ? description : { defaultVersion: stable, trial: planned };
  const labels = Object.entries(config.labels ?? description?.labels ?? {});
  const uploading = found.versions.filter(isUploading).map(({ version }) => version);

  function trafficOf(version: number): VersionSummary['traffic'] {
    if (version === trial?.version) return { role: trial.mode, percent: trial.percent };
    if (version !== defaultVersion) return undefined;
    return { role: 'default', percent: trial?.mode === 'canary' ? 100 - trial.percent : 100 };
  }

  const versions = [...uploading, ...model.versions]
    .sort((a, b) => b - a)
    .map((version): VersionSummary => {
      const seen = description?.versions.find((each) => each.version === version);
      const rolledBack = record.rolledBack[version] && ROLLED_BACK + record.rolledBack[version];
      return {
        version,
        state: uploading.includes(version) ? 'uploading' : (seen?.state ?? 'unseen'),
        traffic: trafficOf(version),
        labels: labels.filter(([, labelled]) => labelled === version).map(([label]) => label),
        reason: seen?.reason ?? rolledBack,
      };
    });
  const empty = versions.length === 0 ? describeEmpty(found) : undefined;
  return { name: found.name, reason: model.problem ?? empty ?? description?.reason, versions };
}

/** From Triton's repository index, which is all that a URL alone can tell. */
export function summarizeIndex(entries: readonly IndexEntry[]): ModelSummary[] {
  const states: Readonly<Record<string, VersionSummary['state']>> = {
    READY: 'available',
    LOADING: 'loading',
    UNLOADING: 'unloading',
  };
  const models = new Map<string, { name: string; reason?: string; versions: VersionSummary[] }>();
  for (const { name, version, state = '', reason } of entries) {
    const model = models.get(name) ?? { name, versions: [] };
    models.set(name, model);
    if (version === undefined) {
      model.reason = reason;
      continue;
    }
    // Triton's index has one state for unloaded and failed versions, and no field but the reason to tell them apart.
    const idle = reason === undefined || reason === 'unloaded' || reason.startsWith(ROLLED_BACK);
    model.versions.push({
      version: Number(version),
      state: states[state] ?? (idle ? 'unloaded' : 'failed'),
      labels: [],
      reason: reason === 'unloaded' ? undefined : reason,
    });
    model.versions.sort((a, b) => b.version - a.version);
  }
  return [...models.values()];
}

export function describeModels(models: readonly ModelSummary[]): string {
  const rows = models.flatMap(({ name, reason, versions }) => [
    ...(reason !== undefined || versions.length === 0 ? [[name, '', '', '', '', reason ?? '']] : []),
    ...versions.map(({ version, state, traffic, labels, reason: note = '' }) => [
      name,
      String(version),
      state,
      traffic ? `${traffic.percent}%${traffic.role === 'default' ? '' : ` ${traffic.role}`}` : '',
      labels.join(','),
      note.replace(/\s+/g, ' '),
    ]),
  ]);
  return table([['MODEL', 'VERSION', 'STATE', 'TRAFFIC', 'LABELS', 'NOTE'], ...rows]);
}
