import { existsSync } from 'node:fs';
import { mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../../../contracts/errors.ts';

const WANTED = 'en_US.UTF-8';
const STAND_IN = '/usr/lib/locale/C.utf8';

/**
 * Text pipelines from scikit-learn fold case with the English locale, which servers and containers seldom have.
 * glibc's built-in C.UTF-8 folds case the same way, so `load` is tried again with it under that name.
 */
export async function withEnglishLocale<Result>(load: () => Promise<Result>): Promise<Result> {
  try {
    return await load();
  } catch (error) {
    if (!messageOf(error).includes(`locale with name:${WANTED}`) || !existsSync(STAND_IN)) throw error;
  }
  const folder = await mkdtemp(join(tmpdir(), 'tensorlane-locale-'));
  try {
    await symlink(STAND_IN, join(folder, WANTED));
    process.env.LOCPATH = folder;
    return await load();
  } finally {
    delete process.env.LOCPATH;
    await rm(folder, { recursive: true });
  }
}
