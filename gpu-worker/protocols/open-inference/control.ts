import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Catalog, ModelStatus, VersionStatus } from '../../models/catalog.ts';
import { readTritonConfigJson } from '../../models/config/triton/read-config.ts';
import type { Repository } from '../../models/repository.ts';
import { flagParameter, type Parameters, textParameter } from './request.ts';

export type ControlledCatalog = Catalog & Pick<Repository, 'load' | 'unload'>;

export interface IndexEntry {
  readonly name: string;
  readonly version?: string;
  readonly state?: string;
  readonly reason?: string;
}

const STATES: Readonly<Record<VersionStatus['state'], string>> = {
  available: 'READY',
  standby: 'READY',
  loading: 'LOADING',
  unloading: 'UNLOADING',
  unloaded: 'UNAVAILABLE',
  failed: 'UNAVAILABLE',
};

export function repositoryIndex(catalog: Catalog, readyOnly: boolean): IndexEntry[] {
  return catalog
    .list()
    .flatMap(entriesOf)
    .filter(({ state }) => !readyOnly || state === 'READY');
}

function entriesOf({ name, versions, reason }: ModelStatus): IndexEntry[] {
  if (versions.length === 0)
    return [reason === undefined ? { name } : { name, state: 'UNAVAILABLE', reason }];
  return versions.toReversed().map((each) => ({
    name,
    version: String(each.version),
    state: STATES[each.state],
    reason: each.reason ?? (each.state === 'unloaded' ? 'unloaded' : undefined),
  }));
}

export async function loadModel(
  repository: ControlledCatalog,
  name: string,
  parameters: Parameters,
): Promise<void> {
  const file = [...parameters.keys()].find((key) => key.startsWith('file:'));
  if (file !== undefined) {
    throw new TensorlaneError(
      'unsupported',
      `parameter ${quote(file)} is not supported: a model is code, so only those who may write to the ` +
        'repository can add one. Copy the files there, then load the model',
    );
  }
  const json = textParameter(parameters, 'config');
  await repository.load(name, json ? { config: readTritonConfigJson(json, { name, source: 'config' }) } : {});
}

/** With `unload_dependents`, an ensemble's steps go too, unless another loaded ensemble has them. */
export async function unloadModel(
  repository: ControlledCatalog,
  name: string,
  parameters: Parameters,
): Promise<void> {
  const stepsOf = (chosen: (ensemble: string) => boolean): string[] =>
    repository
      .loaded()
      .filter((servable) => chosen(servable.name))
      .flatMap(({ config }) => config.triton?.steps?.map(({ model }) => model) ?? []);
  const own = flagParameter(parameters, 'unload_dependents') ? stepsOf((ensemble) => ensemble === name) : [];
  const shared = stepsOf((ensemble) => ensemble !== name);
  await repository.unload(name);
  for (const step of new Set(own)) {
    if (!shared.includes(step)) await unloadModel(repository, step, parameters);
  }
}
