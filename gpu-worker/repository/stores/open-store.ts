import { TensorlaneError } from '../../../contracts/errors.ts';
import { decodeText } from '../../platform/decode-text.ts';
import { localStore } from './local-store.ts';
import { isRemote, normalizeLocation, type Store } from './store.ts';

/** The AWS SDK is slow to import, so a worker that serves a local folder never does. */
export async function storeOf(location: string): Promise<Store> {
  return isRemote(location) ? (await import('./s3-store.ts')).s3Store : localStore;
}

/** One text file, from a path or an `s3://` URL. */
export async function readText(location: string): Promise<string> {
  const normal = normalizeLocation(location);
  const bytes = await (await storeOf(normal)).read(normal);
  if (bytes === undefined) throw new TensorlaneError('not-found', `${normal} does not exist.`);
  return decodeText(bytes, normal);
}
