/** What npm runs before it packs the package, or installs it from git: the build, and the type declarations. */
import { execSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { packagePath } from '../contracts/installation.ts';

// It also runs this for each `npx tensorlane` in a clone, which should not wait for a second build.
if (process.env.npm_command !== 'exec' || !existsSync(packagePath('dist/tensorlane.js'))) {
  await import('./build.ts');
  execSync('tsc --project tsconfig.types.json', { cwd: packagePath(), stdio: 'inherit' });
}
