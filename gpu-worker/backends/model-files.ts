/** Reading a model's files on this machine. */
import { open, readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { invalid, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../contracts/limits.ts';
import type { ListedFile } from './backend.ts';

/** The files under `folder`, down to `depth` folders deep. Links are followed, and unreadable subfolders skipped. */
export async function listFiles(folder: string, depth: number): Promise<ListedFile[]> {
  async function list(name: string): Promise<ListedFile[]> {
    const stats = await stat(join(folder, name));
    if (!stats.isDirectory()) return [{ path: name, sizeBytes: stats.size }];
    const inside = depth > 0 ? await listFiles(join(folder, name), depth - 1) : [];
    return inside.map(({ path, sizeBytes }) => ({ path: `${name}/${path}`, sizeBytes }));
  }
  const names = (await readdir(folder)).sort();
  return (await Promise.all(names.map((name) => list(name).catch(() => [])))).flat();
}

/** Throws `unavailable` if a full disk is why unpacking `file` failed, so that the load is tried again. */
export function refuseFullDisk(file: string, cause: unknown): void {
  const { code } = cause as NodeJS.ErrnoException;
  if (code !== 'ENOSPC' && code !== 'EDQUOT') return;
  const message = `${quote(basename(file))} cannot be unpacked: ${messageOf(cause)}`;
  throw new TensorlaneError('unavailable', message, { cause });
}

/** Gives a function to call with the unpacked size of each of an archive's entries. It throws once they pass a limit. */
export function archiveBudget(
  file: string,
  remedy: string,
  limits = { entries: MODEL_LIMITS.archiveEntries as number, bytes: MODEL_LIMITS.archiveBytes as number },
): (size: number) => void {
  let [entries, bytes] = [0, 0];
  return (size) => {
    bytes += size;
    if (++entries <= limits.entries && bytes <= limits.bytes) return;
    const problem = `holds more than ${limits.entries} entries or ${limits.bytes} bytes`;
    throw new TensorlaneError('too-large', `${quote(basename(file))} ${problem}. ${remedy}`);
  };
}

/** The first bytes of a file, as text. */
export async function readStart(file: string, length = 64): Promise<string> {
  const handle = await open(file);
  try {
    const { buffer, bytesRead } = await handle.read(Buffer.alloc(length), 0, length, 0);
    return buffer.toString('latin1', 0, bytesRead);
  } finally {
    await handle.close();
  }
}

/** Refuses what a clone or a download leaves in place of a model. A runtime would only call it corrupt. */
export async function refuseStandIn(file: string): Promise<void> {
  const start = await refusePointer(file);
  if (start === '') throw standIn(file, 'is empty. Copy it again.');
  if (/^\s*<(!doctype html|html|\?xml)/i.test(start)) {
    throw standIn(file, 'is a web page, not a model. Download it again from a link to the raw file.');
  }
}

/** Refuses only a Git LFS pointer, since weights and assets may be empty or hold any text. Returns the file's start. */
export async function refusePointer(file: string): Promise<string> {
  const start = await readStart(file);
  if (!start.startsWith('version https://git-lfs.github.com/spec/')) return start;
  throw standIn(file, 'is a Git LFS pointer. Run "git lfs pull" in its repository, and copy it again.');
}

function standIn(file: string, problem: string): TensorlaneError {
  return invalid(`${quote(basename(file))} ${problem}`);
}
