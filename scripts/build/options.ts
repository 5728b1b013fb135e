/** What the bundles have in common. */
import { readFileSync } from 'node:fs';
import type { BuildOptions, Plugin } from 'esbuild';
import { packagePath } from '../../contracts/installation.ts';
import { compressHdf5 } from './compress-hdf5.ts';

type Dependencies = Record<string, string> | undefined;
const manifest: Record<string, Dependencies> = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));

export const everyBundle: BuildOptions = {
  absWorkingDir: packagePath(),
  outdir: 'dist',
  bundle: true,
  format: 'esm',
  loader: { '.proto': 'text', '.css': 'text' },
  logLevel: 'warning',
  write: false,
  metafile: true,
};

/**
 * To `import` one of its own modules, Node evaluates all that it exports, and so loads much that `require` leaves
 * until it is used. For `node:http` that is a WebSocket client: 0.1 s and some megabytes. Koffi is required too,
 * since its ES module imports `node:fs` and `node:util`.
 */
const requireBuiltIns: Plugin = {
  name: 'require-built-ins',
  setup(bundler) {
    bundler.onResolve({ filter: /^(node:(fs|http|net|process|util)|koffi)$/ }, ({ kind, path }) =>
      kind === 'import-statement' ? { path, namespace: 'required' } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'required' }, ({ path }) => ({
      contents: `module.exports = require('${path}');`,
    }));
  },
};

export const forNode: BuildOptions = {
  ...everyBundle,
  platform: 'node',
  mainFields: ['module', 'main'],
  // Bundled CommonJS packages still call `require` for Node's own modules.
  banner: {
    js: "import { createRequire as __createRequire } from 'node:module'; const require = __createRequire(import.meta.url);",
  },
};

// Users install only the native packages and the CDK. Every other package is a development dependency, and goes in.
const installed = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });

/** For the programs that run from the package. */
export const forPrograms: BuildOptions = {
  ...forNode,
  target: 'node20.19',
  external: installed,
  plugins: [requireBuiltIns, compressHdf5],
  splitting: true,
};
