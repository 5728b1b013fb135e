import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdir, mkdtemp, readdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { extract } from 'tar-stream';
import { type Fill, runTool } from './install.ts';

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
    for (const { name, version, sha512, wanted } of packages) {
      const downloads = await mkdtemp(join(scratch, 'npm-'));
      await runTool('npm', [
        'pack',
        `${name}@${version}`,
        '--loglevel',
        'error',
        '--no-update-notifier',
        '--pack-destination',
        downloads,
      ]);
      const tarball = join(downloads, (await readdir(downloads))[0] ?? '');

      const hash = createHash('sha512');
      await pipeline(createReadStream(tarball), hash);
      if (hash.digest('base64') !== sha512) {
        throw new Error(`the registry's ${name}@${version} does not have the pinned SHA-512 hash.`);
      }
      await unpack(tarball, wanted, join(folder, 'node_modules', name));
    }
  };
}

/** Its hash vouches for the tarball, so it needs none of the limits on users' archives. */
async function unpack(tarball: string, wanted: RegExp, folder: string): Promise<void> {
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
