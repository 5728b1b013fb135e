import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { decodeText } from '../../platform/decode-text.ts';
import { localStore } from './local-store.ts';
import type { Store } from './store.ts';

export function isRemote(location: string): boolean {
  return location.startsWith('s3://');
}

/** A user's path or URL, in the one form that stores take. */
export function normalizeLocation(location: string): string {
  const [, scheme, rest = ''] = /^([a-z][a-z\d+.-]*):\/\/(.*)$/is.exec(location) ?? [];
  if (scheme === undefined) return resolve(location);
  if (scheme === 'file') return resolve(fileURLToPath(location));
  if (/^s3[an]?$/i.test(scheme) && /^[^/]/.test(rest)) return `s3://${rest.replace(/\/+$/, '')}`;
  throw new TensorlaneError(
    'invalid',
    `${quote(location, 200)} is neither a path nor an s3://bucket/path URL. Copy the model to one of those.`,
  );
}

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
