/**
 * Bundles everything into `dist/`. A file's name says what it is built into:
 *
 * - `NAME.main.ts` is a Node program, `dist/NAME.js`;
 * - `NAME.browser.ts` is a script for a page, `dist/NAME.js`;
 * - `NAME.wasm.ts` is AssemblyScript, `dist/NAME.wasm`;
 * - `functions/NAME/lambda.ts` is a Lambda function, `dist/functions/NAME/index.mjs`;
 * - `client/index.ts` and `infra/index.ts` are the package's exports, `dist/client.js` and `dist/infra.js`.
 */
import { readdirSync, readFileSync } from 'node:fs';
import { type BuildOptions, build, type Plugin } from 'esbuild';
import { packagePath } from '../contracts/installation.ts';
import { licenceNotices } from './build/licences.ts';
import { syncFolder } from './build/sync-folder.ts';
import { compileWebAssembly } from './build/webassembly.ts';

type Dependencies = Record<string, string> | undefined;
const manifest: Record<string, Dependencies> = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));

const sources: string[] = readdirSync(packagePath())
  .filter((folder) => ['cli', 'client', 'functions', 'gpu-worker', 'infra'].includes(folder))
  .flatMap((folder) =>
    readdirSync(packagePath(folder), { recursive: true }).map((file) => `${folder}/${file}`),
  );

/** The sources that match, each with the output name that `pattern` captures. */
function entries(pattern: RegExp, output = '$1'): { in: string; out: string }[] {
  return sources
    .filter((file) => pattern.test(file))
    .map((file) => ({ in: file, out: file.replace(pattern, output) }));
}

const everyBundle: BuildOptions = {
  absWorkingDir: packagePath(),
  outdir: 'dist',
  bundle: true,
  format: 'esm',
  loader: { '.proto': 'text', '.css': 'text', '.html': 'text' },
  logLevel: 'warning',
  write: false,
  metafile: true,
};

/** To `import` it, Node evaluates all that it exports, and so loads a WebSocket client: 0.1 s and some megabytes. */
const requireHttp: Plugin = {
  name: 'require-http',
  setup(bundler) {
    bundler.onResolve({ filter: /^node:http$/ }, ({ kind, path }) =>
      kind === 'import-statement' ? { path, namespace: 'required' } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'required' }, ({ path }) => ({
      contents: `module.exports = require('${path}');`,
    }));
  },
};

const forNode: BuildOptions = {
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

const results = await Promise.all([
  build({
    ...forNode,
    entryPoints: [...entries(/^.*\/([^/]+)\.main\.ts$/), ...entries(/^(infra)\/index\.ts$/)],
    target: 'node20.19',
    external: installed,
    plugins: [requireHttp],
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
  }),
  build({
    ...forNode,
    entryPoints: entries(/^(functions\/[^/]+)\/lambda\.ts$/, '$1/index'),
    target: 'node24',
    outExtension: { '.js': '.mjs' },
    minify: true,
    keepNames: true,
  }),
  build({
    ...everyBundle,
    entryPoints: entries(/^(client)\/index\.ts$/),
    platform: 'neutral',
    mainFields: ['module', 'main'],
  }),
  build({
    ...everyBundle,
    entryPoints: entries(/^.*\/([^/]+)\.browser\.ts$/),
    platform: 'browser',
    minify: true,
  }),
]);

const files = new Map<string, Uint8Array>(
  results.flatMap(({ outputFiles = [] }) =>
    outputFiles.map(({ path, contents }) => [path, contents] as const),
  ),
);
const dist = (path: string): string => packagePath('dist', path);
for (const { in: source, out } of entries(/^.*\/([^/]+\.wasm)\.ts$/))
  files.set(dist(out), compileWebAssembly(source));
// npm never packs the top lock file, and the container image installs from it.
files.set(dist('image-lock.json'), readFileSync(packagePath('package-lock.json')));
// The gateway serves the playground's script from beside its own.
files.set(dist('functions/gateway/playground.js'), files.get(dist('playground.js')) as Uint8Array);
const inputs = results.flatMap(({ metafile }) => Object.keys(metafile?.inputs ?? {}));
files.set(dist('THIRD-PARTY-LICENSES.txt'), Buffer.from(licenceNotices(inputs)));
syncFolder(packagePath('dist'), files);
