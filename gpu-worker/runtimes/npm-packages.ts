import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdtemp, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { extractTar } from '../backends/archive/extract-tar.ts';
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
      await extractTar(tarball, join(folder, 'node_modules', name), (entry) => {
        const path = entry.replace(/^package\//, '');
        return path === 'LICENSE' || wanted.test(path) ? path : undefined;
      });
    }
  };
}
