/** The name of a model on the Hugging Face Hub: `hf://ORG/NAME[@REVISION][:FILE]`. */
import { invalid, quote } from './errors.ts';

export interface HubReference {
  /** `ORG/NAME`. */
  readonly repository: string;
  /** A branch, a tag or a commit. The default is `main`. */
  readonly revision?: string;
  /** Chooses among the repository's GGUF or ONNX files. */
  readonly file?: string;
}

const FORM = 'hf://ORG/NAME[@REVISION][:FILE]';

/** The Hub's rule for each half of a repository's name. Its cache joins the halves with `--`. */
const NAME = /^(?!.*(--|\.\.))\w([\w.-]{0,94}\w)?$/;

export function isHubReference(text: string): boolean {
  return /^hf:\/\//i.test(text);
}

export function isRepositoryName(text: string): boolean {
  const halves = text.split('/');
  return halves.length === 2 && halves.every((half) => NAME.test(half));
}

/** Whether a name, joined to a folder, stays inside it. */
export function isInnerPath(path: string): boolean {
  return !/[\\\p{Cc}]/u.test(path) && path.split('/').every((part) => !['', '.', '..'].includes(part));
}

export function parseHubReference(text: string): HubReference {
  const [, repository = '', revision, file] =
    /^hf:\/\/([^@:]*?)\/?(?:@([^:]*))?(?::(.*))?$/is.exec(text) ?? [];
  const refuse = (problem: string): Error => invalid(`${quote(text, 200)} ${problem} Write it as ${FORM}.`);
  if (/^(datasets|spaces|buckets)\//.test(repository)) throw refuse('is not a repository of a model.');
  if (!isRepositoryName(repository)) throw refuse('does not name a repository on the Hub.');
  if (revision !== undefined && !isInnerPath(revision))
    throw refuse('has no branch, tag or commit after "@".');
  if (file !== undefined && !isInnerPath(file)) throw refuse('has no file of the repository after ":".');
  return { repository, revision, file };
}

export function formatHubReference({ repository, revision, file }: HubReference): string {
  return `hf://${repository}${revision === undefined ? '' : `@${revision}`}${file === undefined ? '' : `:${file}`}`;
}

/** The name that the model is served under, unless it is given another. */
export function nameOf({ repository }: HubReference): string {
  return repository.slice(repository.indexOf('/') + 1);
}
