/** Downloads pinned wheels and npm packages, and unpacks the wanted files. */
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { mkdir, mkdtemp, readdir, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { createGunzip, createInflateRaw } from 'node:zlib';
import { RUNTIME_BUCKET_VARIABLE, type Wheel } from '../../../contracts/runtime-wheels.ts';
import { type Fill, LEFT_OUT, PLATFORM, runTool } from './install.ts';

/** Only native libraries are taken, so this need not be the Python that runs pip. */
const WHEELS_PYTHON = '3.12';

/** A wheel unpacks in half the time with chunks of this size as through yauzl's own streams, which have 16 KiB. */
const CHUNK_BYTES = 2 ** 20;

const PLATFORM_TAGS: Readonly<Record<string, readonly string[]>> = {
  'linux-x64': ['_2_28', '_2_27', '_2_25', '2014'].map((glibc) => `manylinux${glibc}_x86_64`),
  'linux-arm64': ['manylinux_2_27_aarch64', 'manylinux2014_aarch64'],
  'darwin-arm64': ['macosx_12_0_arm64'],
};

/** Unpacks the `wanted` paths of wheels. A worker of a fleet has them from its bucket, and any other from pip. */
export function fromWheels(wheels: readonly Wheel[], wanted: readonly RegExp[]): Fill {
  return async (folder, scratch) => {
    async function unpack(file: string): Promise<void> {
      await unpackWheel(file, wanted, folder);
      await rm(file);
    }

    const bucket = process.env[RUNTIME_BUCKET_VARIABLE];
    if (bucket) {
      const { downloadFromBucket } = await import('./bucket-wheels.ts');
      return downloadFromBucket(bucket, wheels, scratch, unpack);
    }
    for (const file of await downloadWithPip(wheels, scratch)) {
      process.stderr.write(`Unpacking ${basename(file)}\n`);
      await unpack(file);
    }
  };
}

/** Gives the wheels' paths. With pip, the user's index and proxy settings apply. */
async function downloadWithPip(wheels: readonly Wheel[], scratch: string): Promise<string[]> {
  await requirePip();
  const requirements = join(scratch, 'requirements.txt');
  const pins = wheels.map(({ name, version, sha256 }) => `${name}==${version} --hash=sha256:${sha256}\n`);
  await writeFile(requirements, pins.join(''));
  const downloads = join(scratch, 'wheels');
  await runTool('python3', [
    ...['-m', 'pip', 'download', '--no-deps', '--no-cache-dir', '--no-input', '--only-binary', ':all:'],
    ...['--disable-pip-version-check', '--python-version', WHEELS_PYTHON],
    ...(PLATFORM_TAGS[PLATFORM] ?? []).flatMap((tag) => ['--platform', tag]),
    ...['--require-hashes', '--requirement', requirements, '--dest', downloads],
  ]);
  return (await readdir(downloads)).map((file) => join(downloads, file));
}

async function requirePip(): Promise<void> {
  try {
    await promisify(execFile)('python3', ['-m', 'pip', '--version']);
  } catch (cause) {
    throw new Error(
      'it is downloaded with pip, and "python3 -m pip" does not run here. Install Python 3 with pip ' +
        '(on Debian or Ubuntu: apt install python3-pip). Python is used for the download only.',
      { cause },
    );
  }
}

async function unpackWheel(wheel: string, wanted: readonly RegExp[], folder: string): Promise<void> {
  const { default: yauzl } = await import('yauzl');
  const zip = await yauzl.openPromise(wheel);
  for await (const entry of zip.eachEntry()) {
    if (entry.fileName.endsWith('/') || !wanted.some((pattern) => pattern.test(entry.fileName))) continue;
    const path = join(folder, entry.fileName);
    await mkdir(dirname(path), { recursive: true });
    const file = (): Writable => createWriteStream(path, { mode: 0o755, highWaterMark: 4 * CHUNK_BYTES });
    if (entry.isCompressed()) {
      const { fileDataStart: start } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
      const range = { start, end: start + entry.compressedSize - 1, highWaterMark: CHUNK_BYTES };
      await pipeline(createReadStream(wheel, range), createInflateRaw({ chunkSize: CHUNK_BYTES }), file());
    } else await pipeline(await zip.openReadStreamPromise(entry), file());
  }
}

export interface NpmPackage {
  readonly name: string;
  readonly version: string;
  /** In base64, as in a lock file. */
  readonly sha512: string;
  /** The paths to unpack, besides the licence. */
  readonly wanted: RegExp;
}

/**
 * Downloads packages with npm, so that the user's registry settings apply, and unpacks them under `node_modules/`.
 * Their install scripts and their dependencies are left out: each file that arrives is pinned by a hash.
 */
export function fromNpm(packages: readonly NpmPackage[]): Fill {
  return async (folder, scratch) => {
    // A fleet's image holds each runtime from npm that the deployment has.
    if (process.env[RUNTIME_BUCKET_VARIABLE]) throw new Error(`the workers' image lacks it. ${LEFT_OUT}`);
    for (const { name, version, sha512, wanted } of packages) {
      const downloads = await mkdtemp(join(scratch, 'npm-'));
      const quietly = ['--loglevel', 'error', '--no-update-notifier'];
      await runTool('npm', ['pack', `${name}@${version}`, ...quietly, '--pack-destination', downloads]);
      const tarball = join(downloads, (await readdir(downloads))[0] ?? '');

      const hash = createHash('sha512');
      await pipeline(createReadStream(tarball), hash);
      if (hash.digest('base64') !== sha512) {
        throw new Error(`the registry's ${name}@${version} does not have the pinned SHA-512 hash.`);
      }
      await unpackTarball(tarball, wanted, join(folder, 'node_modules', name));
    }
  };
}

/** Its hash vouches for the tarball, so it needs none of the limits on users' archives. */
async function unpackTarball(tarball: string, wanted: RegExp, folder: string): Promise<void> {
  const { extract } = await import('tar-stream');
  const entries = extract();
  async function save(): Promise<void> {
    for await (const entry of entries) {
      const path = entry.header.name.replace(/^package\//, '');
      if (entry.header.type === 'file' && (path === 'LICENSE' || wanted.test(path))) {
        await mkdir(dirname(join(folder, path)), { recursive: true });
        await writeFile(join(folder, path), entry as AsyncIterable<Uint8Array>);
      } else entry.resume();
    }
  }
  await Promise.all([pipeline(createReadStream(tarball), createGunzip(), entries), save()]);
}
