/** Recognizes a Hugging Face repository on this machine: a clone, a folder of `hf download`, or a snapshot in the Hub's cache. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { type HubReference, isRepositoryName } from '../../contracts/hub-reference.ts';

export interface LocalRepository {
  readonly folder: string;
  /** Whether someone else made it, going by what Git LFS or the Hub's client left there. */
  readonly isDownloaded: boolean;
  /** Only the Hub's cache says for certain which commit it holds. */
  readonly source?: HubReference;
}

/** What marks a folder as a model with settings of its own, or in a format that is served as it lies. */
const SERVED_AS_IT_IS =
  /^(model\.ya?ml|config\.pbtxt|model\.json|model\.savedmodel|MLmodel|\d+|.+\.(onnx|pb|keras|pt2|tar|tgz|tar\.gz)|(?!tf_model).+\.h5)$/;
const HUB_WEIGHTS = /^(model\.safetensors|pytorch_model\.bin)(\.index\.json)?$|^onnx$|^0_/;

/** Nothing for any other location. A repository's own folder in the cache stands for its `main` branch. */
export function findLocalRepository(location: string): LocalRepository | undefined {
  let folder = resolve(location);
  const main = join(folder, 'refs/main');
  if (basename(folder).startsWith('models--') && existsSync(main)) {
    folder = join(folder, 'snapshots', basename(readFileSync(main, 'utf8').trim()));
  }
  const names = namesIn(folder);
  const hasConfig = names.includes('config.json') || names.includes('modules.json');
  if (!names.some((name) => name.endsWith('.gguf') || (hasConfig && HUB_WEIGHTS.test(name))))
    return undefined;
  if (names.some((name) => SERVED_AS_IT_IS.test(name))) return undefined;

  const [, cached = '', revision] = /\/models--([^/]+)\/snapshots\/([\da-f]{40})$/.exec(folder) ?? [];
  const repository = cached.replace('--', '/');
  if (isRepositoryName(repository)) return { folder, isDownloaded: true, source: { repository, revision } };
  const isClone =
    names.includes('.gitattributes') &&
    readFileSync(join(folder, '.gitattributes'), 'utf8').includes('filter=lfs');
  return { folder, isDownloaded: isClone || existsSync(join(folder, '.cache/huggingface')) };
}

/** None for a file, or for a folder that cannot be read, which the command itself explains. */
function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch {
    return [];
  }
}
