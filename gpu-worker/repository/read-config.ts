import { TensorlaneError } from '../../contracts/errors.ts';
import { type ModelConfig, mergeConfigs } from '../config/model-config.ts';
import { lineOfSetting, readModelYaml } from '../config/read-model-yaml.ts';
import { readTritonConfig } from '../config/triton/read-config.ts';
import { type FoundModel, type FoundVersion, TRITON_FILE, YAML_FILES } from './layout.ts';
import { storeOf } from './stores/open-store.ts';
import type { StoredFile } from './stores/store.ts';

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
export async function readYamlIn({
  location,
  files,
}: FoundModel | FoundVersion): Promise<ModelConfig | undefined> {
  const [file, other]: StoredFile[] = files.filter(({ path }) => YAML_FILES.includes(path));
  if (file === undefined) return undefined;
  if (other !== undefined) {
    throw new TensorlaneError('invalid', `${location} has both ${file.path} and ${other.path}. Keep one.`);
  }
  const source = `${location}/${file.path}`;
  return readModelYaml(await readListed(source), source);
}

/** The file and the line of a default, in the first of these folders that sets any. */
export async function placeOfDefault(
  folders: readonly (FoundModel | FoundVersion)[],
  input: string,
): Promise<string> {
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
