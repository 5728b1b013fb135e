/** A lock names every file of one environment, with its hash. `push` leaves locks with a version, and a machine remembers its own. */
import { createHash, randomUUID } from 'node:crypto';
import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import * as z from 'zod';
import { invalid, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { refuseNewerFormat } from '../../../contracts/stored-format.ts';
import { PLATFORM } from '../runtimes/install.ts';
import { environmentsPath } from './cache.ts';
import type { Requirements } from './requirements.ts';

/** Each platform's names for conda and for uv. glibc 2.34 is that of Amazon Linux 2023, and older than the image's. */
export const PLATFORMS = {
  'linux-x64': { conda: 'linux-64', uv: 'x86_64-manylinux_2_34' },
  'linux-arm64': { conda: 'linux-aarch64', uv: 'aarch64-manylinux_2_34' },
  'darwin-arm64': { conda: 'osx-arm64', uv: 'aarch64-apple-darwin' },
} as const;

export type Platform = keyof typeof PLATFORMS;
export type Device = 'cpu' | 'gpu';

/** What a lock is made for. */
export interface Target {
  readonly platform: Platform;
  readonly device: Device;
}

export function localPlatform(): Platform {
  if (PLATFORM in PLATFORMS) return PLATFORM as Platform;
  throw new TensorlaneError(
    'unsupported',
    `Python is fetched for ${Object.keys(PLATFORMS).join(', ')}, not ${PLATFORM}. Set TENSORLANE_PYTHON to an interpreter that has the model's packages.`,
  );
}

export function localTarget(device: Device): Target {
  return { platform: localPlatform(), device };
}

export function nameOf({ platform, device }: Target): string {
  return `${platform}-${device}`;
}

const lockSchema = z.object({
  platform: z.enum(Object.keys(PLATFORMS) as Platform[]),
  python: z.string().regex(/^3\.\d+$/),
  /** Python, its libraries and PyTorch for a CPU, in the order of installation. `file` is a path in conda-forge. */
  conda: z.array(
    z.object({
      name: z.string(),
      version: z.string(),
      file: z.string().regex(/^[\w-]+\/[\w.+!-]+$/),
      sha256: z.string().regex(/^[\da-f]{64}$/),
    }),
  ),
  /** `text` is `NAME==VERSION` or `NAME @ URL`. */
  wheels: z.array(
    z.object({
      name: z.string(),
      text: z.string().regex(/^[a-z\d][\w.-]*(==| @ https?:)\S+$/),
      hashes: z.array(z.string().regex(/^\w+:[\da-f]+$/)).readonly(),
    }),
  ),
});

export type Lock = z.infer<typeof lockSchema>;
export type CondaPackage = Lock['conda'][number];

/** The name of a lock's environment, on disk and in the bucket. */
export function idOf({ platform, python, conda, wheels }: Lock): string {
  const files = [
    ...conda.map(({ sha256 }) => sha256),
    ...wheels.flatMap(({ text, hashes }) => [text, ...hashes]),
  ];
  return digestOf([platform, python, files.sort()]);
}

export function sitePackagesOf({ python }: Lock): string {
  return `lib/python${python}/site-packages`;
}

/** In a version's folder. */
export const LOCK_FILE = 'python.lock';
const MAX_LOCK_FILE_BYTES = 16 * 2 ** 20;

const lockFileSchema = z.object({
  version: z.literal(1),
  /** The `digest` of the requirements that were locked. */
  requirements: z.string(),
  /** The text of each default that was added to them. */
  defaults: z.array(z.string()),
  /** By the name of each one's target. */
  locks: z.record(z.string(), lockSchema),
});

export type LockFile = z.infer<typeof lockFileSchema>;

export async function readLockFile(directory: string): Promise<LockFile | undefined> {
  const path = join(directory, LOCK_FILE);
  const stats = await stat(path).catch(() => undefined);
  if (stats === undefined) return undefined;
  try {
    if (stats.size > MAX_LOCK_FILE_BYTES) throw new Error(`it has more than ${MAX_LOCK_FILE_BYTES} bytes`);
    return lockFileSchema.parse(refuseNewerFormat(JSON.parse(await readFile(path, 'utf8')), LOCK_FILE));
  } catch (error) {
    if (error instanceof TensorlaneError) throw error;
    const reason =
      error instanceof z.ZodError ? `${error.issues[0]?.path.join('.')} is wrong` : messageOf(error);
    throw invalid(
      `${LOCK_FILE} is not as "tensorlane push" writes it (${reason}). Delete it, or push again.`,
    );
  }
}

const MAX_REMEMBERED = 500;

function rememberedPath({ digest, defaults }: Requirements, target: Target): string {
  return environmentsPath('.resolved', `${digestOf([digest, defaults, nameOf(target)])}.json`);
}

/** What these requirements were last resolved to on this machine. */
export async function recallLock(requirements: Requirements, target: Target): Promise<Lock | undefined> {
  try {
    return lockSchema.parse(JSON.parse(await readFile(rememberedPath(requirements, target), 'utf8')));
  } catch {
    return undefined;
  }
}

export async function rememberLock(requirements: Requirements, target: Target, lock: Lock): Promise<void> {
  const path = rememberedPath(requirements, target);
  const folder = dirname(path);
  await mkdir(folder, { recursive: true });
  const draft = join(folder, randomUUID());
  await writeFile(draft, JSON.stringify(lock));
  await rename(draft, path);

  const files = await Promise.all(
    (await readdir(folder)).map(async (name) => ({
      name,
      writtenAt: (await stat(join(folder, name)).catch(() => undefined))?.mtimeMs ?? 0,
    })),
  );
  for (const { name } of files.sort((a, b) => b.writtenAt - a.writtenAt).slice(MAX_REMEMBERED)) {
    await rm(join(folder, name), { force: true });
  }
}

export async function forgetLock(requirements: Requirements, target: Target): Promise<void> {
  await rm(rememberedPath(requirements, target), { force: true }).catch(() => {});
}

function digestOf(value: unknown): string {
  return createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 32);
}
