import { messageOf, quote } from '../../contracts/errors.ts';
import { misfit, type ReadModelFile } from './step.ts';

/** A text file that the setting `key` names, however an editor saved it. */
export async function readModelText(read: ReadModelFile, key: string, path: string): Promise<string> {
  const bytes = await read(path);
  if (bytes === undefined) {
    throw misfit(`${key} is ${quote(path)}, which is neither in the version's folder nor beside model.yaml.`);
  }
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)] ?? 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch (cause) {
    throw misfit(`${key}: ${quote(path)} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}

export async function readModelJson(read: ReadModelFile, key: string, path: string): Promise<unknown> {
  const text = await readModelText(read, key, path);
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw misfit(`${key}: ${quote(path)} is not JSON (${messageOf(cause)}).`, { cause });
  }
}
