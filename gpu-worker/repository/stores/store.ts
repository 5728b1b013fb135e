import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { DiskCache, LocalCopy } from './disk-cache.ts';

export interface StoredFile {
  /** From the listed location, with `/` between its parts. An empty folder is a path that ends in `/`. */
  readonly path: string;
  readonly sizeBytes: number;
  /** Changes whenever the content does. */
  readonly revision: string;
}

/** Where models are kept. A location is an absolute path or an `s3://` URL, with no slash at its end. */
export interface Store {
  /** Everything under a folder, hidden files aside, in order of path. A file's location gives nothing. */
  list(location: string): Promise<StoredFile[]>;

  /** The files directly inside a folder that have a wanted name. */
  listDirect(location: string, wanted: (name: string) => boolean): Promise<StoredFile[]>;

  /** A whole file, or nothing if it is missing. */
  read(location: string): Promise<Buffer | undefined>;

  /** Brings listed files of a folder to this machine, unless they are here already. */
  checkOut(location: string, files: readonly StoredFile[], cache: DiskCache): Promise<LocalCopy>;
}

/** Whether a normalized location is in S3. */
export function isRemote(location: string): boolean {
  return location.startsWith('s3://');
}

/** A user's path or URL, in the one form that stores take. */
export function normalizeLocation(location: string): string {
  const [, scheme, rest = ''] = /^([a-z][a-z\d+.-]*):\/\/(.*)$/is.exec(location) ?? [];
  if (scheme === undefined) return resolve(location);
  if (scheme === 'file') return resolve(fileURLToPath(location));
  if (/^s3[an]?$/i.test(scheme) && /^[^/]/.test(rest)) return `s3://${rest.replace(/\/+$/, '')}`;
  throw invalid(
    `${quote(location, 200)} is neither a path nor an s3://bucket/path URL. Copy the model to one of those.`,
  );
}

/** What editors, notebooks, archivers and file systems leave among a user's files. */
export function isHidden(name: string): boolean {
  return /^\.|^(__MACOSX|__pycache__|node_modules|lost\+found|Thumbs\.db)$|_\$folder\$$/.test(name);
}

export function byPath(a: StoredFile, b: StoredFile): number {
  return a.path < b.path ? -1 : 1;
}

export function totalBytes(files: readonly StoredFile[]): number {
  return files.reduce((sum, file) => sum + file.sizeBytes, 0);
}

/** Equal for two lists of files only if they hold the same content under the same paths. */
export function revisionOf(files: readonly StoredFile[]): string {
  return files.map(({ path, sizeBytes, revision }) => `${path}\0${sizeBytes}\0${revision}\0`).join('');
}

export function checkFileCount(location: string, count: number): void {
  if (count <= MODEL_LIMITS.locationFiles) return;
  throw new TensorlaneError(
    'too-large',
    `${location} holds over ${MODEL_LIMITS.locationFiles} files. Name a folder that holds only models.`,
  );
}

export function checkReadSize(location: string, sizeBytes: number): void {
  if (sizeBytes <= MODEL_LIMITS.settingsFileBytes) return;
  throw new TensorlaneError(
    'too-large',
    `${location} is ${sizeBytes} bytes, but a file of settings may be at most ${MODEL_LIMITS.settingsFileBytes}.`,
  );
}
