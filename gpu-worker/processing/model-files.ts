import { messageOf, quote } from '../../contracts/errors.ts';
import { decodeText } from '../models/decode-text.ts';
import { misfit, type ReadModelFile } from './step.ts';

/** A text file that the setting `key` names, however an editor saved it. */
export async function readModelText(read: ReadModelFile, key: string, path: string): Promise<string> {
  const bytes = await read(path);
  if (bytes === undefined) {
    throw misfit(`${key} is ${quote(path)}, which is neither in the version's folder nor beside model.yaml.`);
  }
  return decodeText(bytes, `model.yaml: ${key}: ${quote(path)}`);
}

export async function readModelJson(read: ReadModelFile, key: string, path: string): Promise<unknown> {
  const text = await readModelText(read, key, path);
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw misfit(`${key}: ${quote(path)} is not JSON (${messageOf(cause).replace(/\s+/g, ' ')}).`, { cause });
  }
}
