import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { cachePath } from '../../../contracts/installation.ts';

const DRAFT_PREFIX = '.draft-';
const ABANDONED_AFTER_MS = 6 * 3600_000;

/** The remedy for a runtime that a deployment does not have. */
export const LEFT_OUT = 'If extraRuntimes leaves this runtime out, add it there and deploy.';

/** Puts a runtime's files in `folder`. `scratch` is for downloads, and is thrown away. */
export type Fill = (folder: string, scratch: string) => Promise<void>;

const underWay = new Map<string, Promise<string>>();

/** The system and processor, as runtimes' folders name them: `linux-x64`. */
export const PLATFORM: string = `${process.platform}-${process.arch}`;

export function runtimeFolder(name: string): string {
  return cachePath('runtimes', `${name}-${PLATFORM}`);
}

export function isInstalled(name: string): boolean {
  return existsSync(runtimeFolder(name));
}

/**
 * The cached folder of a runtime, filled on first use. It appears by one rename, so a folder that exists is
 * whole, whether a fetch was interrupted or two processes fetched at once.
 */
export async function installOnce(name: string, fill: Fill): Promise<string> {
  const folder = runtimeFolder(name);
  if (existsSync(folder)) return folder;
  const installing = underWay.get(folder) ?? install(name, fill).finally(() => underWay.delete(folder));
  underWay.set(folder, installing);
  return installing;
}

async function install(name: string, fill: Fill): Promise<string> {
  const folder = runtimeFolder(name);
  const root = cachePath('runtimes');
  process.stderr.write(`Installing ${name} in ${root} (first use only)\n`);
  let scratch: string | undefined;
  try {
    await mkdir(root, { recursive: true });
    await removeAbandonedDrafts(root);
    scratch = await mkdtemp(join(root, DRAFT_PREFIX));
    const draft = join(scratch, 'runtime');
    await mkdir(draft);
    await fill(draft, scratch);
    await rename(draft, folder);
  } catch (cause) {
    if (existsSync(folder)) return folder;
    throw new TensorlaneError('unavailable', `Could not install ${name}: ${messageOf(cause)}`, { cause });
  } finally {
    if (scratch !== undefined) await rm(scratch, { recursive: true, force: true });
  }
  return folder;
}

async function removeAbandonedDrafts(root: string): Promise<void> {
  for (const name of await readdir(root)) {
    if (!name.startsWith(DRAFT_PREFIX)) continue;
    const draft = await stat(join(root, name)).catch(() => undefined);
    if (draft !== undefined && Date.now() - draft.mtimeMs > ABANDONED_AFTER_MS) {
      await rm(join(root, name), { recursive: true, force: true });
    }
  }
}

/** Runs a program with its progress on stderr. Rejects with the end of its error output. */
export async function runTool(program: string, args: readonly string[]): Promise<void> {
  const child = spawn(program, args, { stdio: ['ignore', 2, 'pipe'] });
  let complaint = '';
  child.stderr?.setEncoding('utf8').on('data', (text: string) => {
    complaint = (complaint + text).slice(-1000);
  });
  const [code, signal] = await once(child, 'close').catch((cause: NodeJS.ErrnoException) => {
    if (cause.code !== 'ENOENT') throw cause;
    throw new Error(`it needs "${program}", which is not on the PATH.`, { cause });
  });
  if (code !== 0) throw new Error(complaint.trim() || `${program} ended with ${signal ?? `status ${code}`}`);
}
