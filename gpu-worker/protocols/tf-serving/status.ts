import { quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import type { Catalog, ModelRef, VersionStatus } from '../../repository/catalog.ts';

const STATES: Readonly<Record<VersionStatus['state'], string>> = {
  loading: 'LOADING',
  available: 'AVAILABLE',
  standby: 'AVAILABLE',
  unloading: 'UNLOADING',
  unloaded: 'END',
  failed: 'END',
};

/** A `GetModelStatusResponse`, in the JSON form that the REST route also gives. */
export function modelStatus(catalog: Catalog, { name, version, label }: ModelRef): object {
  const model = catalog.status(name);
  const shown = quote(name).slice(1, -1);
  if (model === undefined || model.versions.length === 0) {
    const detail = model?.reason ?? `Known models: ${quoteAll(catalog.list().map((each) => each.name))}.`;
    throw new TensorlaneError('not-found', `Could not find any versions of model ${shown}. ${detail}`);
  }
  if (label !== undefined && !Object.hasOwn(model.labels, label)) {
    throw new TensorlaneError(
      'invalid',
      `Unrecognized servable version label: ${quote(label).slice(1, -1)}. Its labels: ${quoteAll(Object.keys(model.labels))}.`,
    );
  }
  const wanted = label === undefined ? version : model.labels[label];
  const versions = model.versions.filter((each) => wanted === undefined || each.version === wanted);
  if (versions.length === 0) {
    const known = model.versions.map((each) => each.version).join(', ');
    throw new TensorlaneError(
      'not-found',
      `Could not find version ${wanted} of model ${shown}. Its versions: ${known}.`,
    );
  }
  return {
    model_version_status: versions.map(({ version, state, reason }) => ({
      version: String(version),
      state: STATES[state],
      status: { error_code: state === 'failed' ? 'UNKNOWN' : 'OK', error_message: reason ?? '' },
    })),
  };
}
