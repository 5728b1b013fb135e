/** How a request names a model, what is reported of one, and the refusals that follow from that. */
import { invalid, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';

/** Starts the reason of a version that was rolled back. */
export const ROLLED_BACK = 'Rolled back: ';

/** With neither `version` nor `label`, the version that unlabelled requests get. */
export interface ModelRef {
  readonly name: string;
  readonly version?: number;
  readonly label?: string;
  /**
   * A job keeps to one version for its whole life. So it is never sent to a canary, and the version that it
   * names is loaded again, for as long as its files exist, after live requests have moved on.
   */
  readonly forJob?: boolean;
  /** A question about a model is for its default version, and takes none of a canary's turns. */
  readonly forMetadata?: boolean;
}

export interface VersionStatus {
  readonly version: number;
  /** `standby` is whole and known, and loads on first use. */
  readonly state: 'loading' | 'available' | 'standby' | 'unloading' | 'unloaded' | 'failed';
  /** Why it failed, or what it waits for. */
  readonly reason?: string;
}

export interface ModelStatus {
  readonly name: string;
  /** Highest first. */
  readonly versions: readonly VersionStatus[];
  readonly labels: Readonly<Record<string, number>>;
  /** What unlabelled requests get, if anything can serve them. */
  readonly defaultVersion?: number;
  /** Where the default version was fetched from, such as `hf://ORG/NAME@REVISION`, once it has been loaded. */
  readonly source?: string;
  /** What is wrong with the model as a whole, such as its config file. */
  readonly reason?: string;
  /** The canary or shadow beside the default one, and the share of unlabelled requests that it gets or sees. */
  readonly trial?: { readonly mode: 'canary' | 'shadow'; readonly version: number; readonly percent: number };
  /** Of the listing that this status follows from. See `filesRevisionOf`. */
  readonly filesRevision?: string;
}

/** TensorFlow Serving's words, which clients match on. */
function notFound({ name, version }: ModelRef, known: string): TensorlaneError {
  const shown = quote(name, 200).slice(1, -1);
  const request = version === undefined ? `Latest(${shown})` : `Specific(${shown}, ${version})`;
  return new TensorlaneError('not-found', `Servable not found for request: ${request}. ${known}`);
}

export function unknownModel(ref: ModelRef, names: Iterable<string>): TensorlaneError {
  return notFound(ref, `Known models: ${quoteAll(names, 20)}.`);
}

/** Why a model that exists has nothing to give `ref`. */
export function refusalOf(ref: ModelRef, status: ModelStatus): TensorlaneError {
  const { name, labels, versions } = status;
  if (status.reason !== undefined) {
    const what = status.defaultVersion === undefined ? 'cannot be served' : 'takes no new versions or labels';
    return new TensorlaneError('unavailable', `Model ${quote(name)} ${what}: ${status.reason}`);
  }
  if (ref.label !== undefined && !Object.hasOwn(labels, ref.label)) {
    const label = quote(ref.label).slice(1, -1);
    const known = `The labels of ${quote(name)}: ${quoteAll(Object.keys(labels))}.`;
    return invalid(`Unrecognized servable version label: ${label}. ${known}`);
  }

  const version = ref.label === undefined ? ref.version : labels[ref.label];
  const asked = versions.filter((each) => version === undefined || each.version === version);
  const stuck = asked.find(({ state }) => state === 'failed' || state === 'loading');
  if (stuck !== undefined) {
    const what = stuck.state === 'failed' ? 'failed to load' : 'is not ready';
    const why = stuck.reason === undefined ? '.' : `: ${stuck.reason}`;
    return new TensorlaneError(
      'unavailable',
      `Version ${stuck.version} of model ${quote(name)} ${what}${why}`,
    );
  }
  if (versions.length === 0)
    return notFound({ name, version }, 'It is in the repository, but is not loaded.');

  const served = versions.filter(({ state }) => state === 'available' || state === 'standby');
  const list = served.slice(0, 20).map((each) => each.version);
  const remedy =
    asked.length > 0 ? ' That version exists: to serve it, set versions or a label in model.yaml.' : '';
  return notFound({ name, version }, `Versions being served: ${list.join(', ') || 'none'}.${remedy}`);
}
