import { quote } from '../../../contracts/errors.ts';
import type { ClassesStep } from '../../config/processing-config.ts';
import { readModelJson, readModelText } from './model-files.ts';
import { misfit, type ReadModelFile } from './step.ts';

/** The names that a `names` setting lists, or that its file does. */
export async function readClassNames(
  read: ReadModelFile,
  key: string,
  names: ClassesStep['names'],
): Promise<string[] | undefined> {
  if (typeof names !== 'string') return names?.map(String);
  if (!/\.json$/i.test(names)) {
    const text = await readModelText(read, key, names);
    if (text.trim() === '') throw misfit(`${key}: ${quote(names)} is empty.`);
    return text
      .trim()
      .split(/\r\n?|\n/)
      .map((line) => line.trim());
  }

  const json = await readModelJson(read, key, names);
  const byNumber: Record<string, unknown> = Object(Object(json).id2label ?? json);
  // Keras's imagenet_class_index.json gives an id and then the name.
  const found = Object.keys(byNumber).map((_, index) => [byNumber[index]].flat().at(-1));
  if (typeof json === 'object' && found.length > 0 && found.every((name) => typeof name === 'string')) {
    return found;
  }
  throw misfit(`${key}: ${quote(names)} should hold a list of names, or a name for each number from "0" up.`);
}
