import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { quote, TensorlaneError } from '../../contracts/errors.ts';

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

/** For weights and assets, which may be empty or hold any text. Returns the file's start. */
export async function refusePointer(file: string): Promise<string> {
  const start = await readStart(file);
  if (!start.startsWith('version https://git-lfs.github.com/spec/')) return start;
  throw standIn(file, 'is a Git LFS pointer. Run "git lfs pull" in its repository, and copy it again.');
}

function standIn(file: string, problem: string): TensorlaneError {
  return new TensorlaneError('invalid', `${quote(basename(file))} ${problem}`);
}
