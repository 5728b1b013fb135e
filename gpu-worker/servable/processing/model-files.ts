import type * as z from 'zod';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { ClassesStep } from '../../config/processing-config.ts';
import { decodeText } from '../../platform/decode-text.ts';
import { misfit, type ReadModelFile } from './step.ts';

/** A text file that the setting `key` names, however an editor saved it. */
async function readModelText(read: ReadModelFile, key: string, path: string): Promise<string> {
  const bytes = await read(path);
  if (bytes === undefined) {
    throw misfit(`${key} is ${quote(path)}, which is neither in the version's folder nor beside model.yaml.`);
  }
  return decodeText(bytes, `model.yaml: ${key}: ${quote(path)}`);
}

export async function readModelJson(read: ReadModelFile, key: string, path: string): Promise<unknown> {
  const text = await readModelText(read, key, path);
  return parseJson(text, (problem) => misfit(`${key}: ${quote(path)} ${problem}.`));
}

function parseJson(text: string, refuse: (problem: string) => Error): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw refuse(`is not JSON (${messageOf(error).replace(/\s+/g, ' ')})`);
  }
}

/** A JSON file of settings that the model's own library wrote, if the model has it. */
export async function readOwnSettings<T>(
  read: ReadModelFile,
  path: string,
  schema: z.ZodType<T>,
): Promise<T | undefined> {
  const bytes = await read(path);
  if (bytes === undefined) return undefined;
  const refuse = (problem: string): TensorlaneError =>
    new TensorlaneError('precondition', `${quote(path)} ${problem}. Correct the file, or remove it.`);
  const json = parseJson(decodeText(bytes, quote(path)), refuse);
  const { data, error } = schema.safeParse(json, { reportInput: true });
  const [issue] = error?.issues ?? [];
  if (issue === undefined) return data;
  const value = String(JSON.stringify(issue.input)).slice(0, 80);
  throw refuse(`has ${value} as ${issue.path.join('.') || 'its content'} (${issue.message})`);
}

/** The names that a `names` setting lists, or that its file does. */
export async function readClassNames(
  read: ReadModelFile,
  key: string,
  names: ClassesStep['names'],
): Promise<string[] | undefined> {
  if (typeof names !== 'string') return names?.map(String);
  if (!/\.json$/i.test(names)) {
    const text = (await readModelText(read, key, names)).trim();
    if (text === '') throw misfit(`${key}: ${quote(names)} is empty.`);
    return text.split(/\r\n?|\n/).map((line) => line.trim());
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
