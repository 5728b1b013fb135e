/** Models from the Hugging Face Hub, fetched as the product fetches them. */
import { join } from 'node:path';
import { chooseFiles } from '../../cli/hub/choose-files.ts';
import { openHubRepository } from '../../cli/hub/download.ts';
import { linkFolder } from '../../cli/hub/link-folder.ts';
import { type HubReference, nameOf, parseHubReference } from '../../contracts/hub-reference.ts';

/** What `scripts/prepare-tests.ts` fetches for `npm test`. */
export const HUB_MODELS: readonly string[] = [
  'sentence-transformers/all-MiniLM-L6-v2',
  'Xenova/all-MiniLM-L6-v2',
  'cross-encoder/ms-marco-MiniLM-L6-v2',
  'timm/resnet18.a1_in1k',
  'openai/whisper-tiny',
  'HuggingFaceTB/SmolLM2-135M-Instruct',
];

/** What it also fetches for `npm run test:full`. */
export const FULL_HUB_MODELS: readonly string[] = [
  'distilbert/distilbert-base-uncased-finetuned-sst-2-english',
  'dslim/bert-base-NER',
  'facebook/detr-resnet-50',
];

/** A folder of links to the needed files of `ORG/NAME[@REVISION][:FILE]`, with no model.yaml. Write nothing in it. */
export function hubFolder(name: string): Promise<string> {
  const reference = parseHubReference(`hf://${name}`);
  return folderOf(reference, true).catch(() => folderOf(reference, false));
}

async function folderOf(reference: HubReference, offline: boolean): Promise<string> {
  const repository = await openHubRepository(reference, offline);
  if (repository.remember === undefined)
    throw new Error(`${reference.repository} may be cached only in part.`);
  const files = [...(await chooseFiles(repository, reference)).files];
  await repository.fetch(files.map(([, { path }]) => path));
  await repository.remember();
  const links = new Map(files.map(([place, { path }]) => [place, join(repository.folder, path)]));
  return linkFolder(nameOf(reference), { links });
}
