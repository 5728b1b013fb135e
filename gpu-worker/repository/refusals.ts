import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelRef, ModelStatus } from './catalog.ts';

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
    return new TensorlaneError('invalid', `Unrecognized servable version label: ${label}. ${known}`);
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
