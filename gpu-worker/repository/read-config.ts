/** Reads a model's config files from its store, and checks their defaults against the loaded model. */
import { invalid, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { closest } from '../config/explain-issue.ts';
import { type ModelConfig, mergeConfigs } from '../config/model-config.ts';
import { lineOfSetting, readModelYaml } from '../config/read-model-yaml.ts';
import { readTritonConfig } from '../config/triton/read-config.ts';
import type { Logger } from '../platform/log.ts';
import type { Servable } from '../servable/servable.ts';
import { readDefault } from '../tensor/defaults.ts';
import { everyInput, formatSpecs, type TensorSpec } from '../tensor/signature.ts';
import { ValueError } from '../tensor/values.ts';
import { type FoundModel, type FoundVersion, TRITON_FILE, YAML_FILES } from './layout.ts';
import { storeOf } from './stores/open-store.ts';

type Folder = FoundModel | FoundVersion;

/** What a model's own files say. `model.yaml` goes over `config.pbtxt`. */
export async function readModelConfig(model: FoundModel): Promise<ModelConfig> {
  const source = `${model.location}/${TRITON_FILE}`;
  const hasTriton = model.files.some(({ path }) => path === TRITON_FILE);
  const triton = hasTriton
    ? readTritonConfig(await readListed(source), { name: model.name, source })
    : undefined;
  return mergeConfigs(triton, await readYamlIn(model));
}

/** The `model.yaml` directly inside a model's or a version's folder. */
export async function readYamlIn({ location, files }: Folder): Promise<ModelConfig | undefined> {
  const [file, other] = files.filter(({ path }) => YAML_FILES.includes(path));
  if (file === undefined) return undefined;
  if (other !== undefined) throw invalid(`${location} has both ${file.path} and ${other.path}. Keep one.`);
  const source = `${location}/${file.path}`;
  return readModelYaml(await readListed(source), source);
}

/** The file and the line of a default, in the first of these folders that sets any. */
async function placeOfDefault(folders: readonly Folder[], input: string): Promise<string> {
  for (const { location, files } of folders) {
    const file = files.find(({ path }) => YAML_FILES.includes(path));
    if (file === undefined) continue;
    const source = `${location}/${file.path}`;
    const bytes = await readListed(source);
    if (readModelYaml(bytes, source).defaults !== undefined)
      return `${source}, line ${lineOfSetting(bytes, source, ['defaults', input])}`;
  }
  return 'model.yaml';
}

/** An ensemble is made of other models, and has no files of its own. */
export function stepsOf(config: ModelConfig): string[] | undefined {
  return config.triton?.steps?.map((step) => step.model);
}

/** The versions that there is something to load for, highest first. */
export function versionsOf(model: FoundModel, config: ModelConfig): readonly FoundVersion[] {
  if (stepsOf(config) === undefined) return model.versions.filter(({ files }) => files.length > 0);
  // Its empty version folder seldom survives a copy to S3 or git.
  return model.versions.length > 0 ? model.versions : [{ version: 1, location: model.location, files: [] }];
}

async function readListed(location: string): Promise<Buffer> {
  const bytes = await (await storeOf(location)).read(location);
  if (bytes === undefined)
    throw new TensorlaneError('unavailable', `${location} was removed after it was listed.`);
  return bytes;
}

/** Fails a load whose `defaults` do not fit the model. `folders` are where `model.yaml` may be, the nearest first. */
export async function checkDefaults(
  { config: { defaults = {} }, signatures }: Pick<Servable, 'config' | 'signatures'>,
  folders: readonly Folder[],
  log: Logger,
): Promise<void> {
  const inputs = [...signatures.values()].flatMap(everyInput);
  const names = [...new Set(inputs.map(({ name }) => name))];
  const withoutDefault = names.filter((name) => !Object.hasOwn(defaults, name));

  for (const name of Object.keys(defaults)) {
    const explain = async (problem: string): Promise<string> =>
      `${await placeOfDefault(folders, name)}: the default of ${quote(name)} ${problem}`;
    const misfits = inputs
      .filter((input) => input.name === name)
      .map((input) => misfit(defaults[name], input));
    // Signatures may give one name to inputs of different types, and a default need suit only one of them.
    if (misfits.includes(undefined)) continue;
    if (misfits[0] !== undefined) throw invalid(await explain(misfits[0]));

    const unknown = `is for no input. The inputs are ${quoteAll(names)}.`;
    const meant = name.length > 2 ? closest(name, withoutDefault) : undefined;
    if (meant !== undefined) throw invalid(await explain(`${unknown} Did you mean ${meant}?`));
    // One model.yaml serves every version, and another version may have this input.
    log.warn(await explain(unknown));
  }
}

function misfit(stated: unknown, input: TensorSpec): string | undefined {
  const read = readDefault(stated, input);
  return read instanceof ValueError
    ? `does not fit input ${formatSpecs([input])}: ${read.message}.`
    : undefined;
}
