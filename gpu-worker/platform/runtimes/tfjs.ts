import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { installOnce, isInstalled, runTool } from './install.ts';
import { libtensorflowPath } from './libtensorflow.ts';
import { fromNpm } from './packages.ts';

const VERSION = '4.22.0';

const fillPackages = fromNpm([
  {
    name: '@tensorflow/tfjs',
    version: VERSION,
    sha512: '0TrIrXs6/b7FLhLVNmfh8Sah6JgjBPH4mZ8JGb7NU6WW+cx00qK5BcAZxw7NCzxj6N8MRAIfHq+oNbPUNG5VAg==',
    wanted: /^dist\/tf\.es2017\.js$/,
  },
  {
    name: '@tensorflow/tfjs-node-gpu',
    version: VERSION,
    sha512: 'p//NN6DGiN4hInUmIkRffaFVMcdTREUMjPyjW04J7OXvB2zBlQimj61eFKSgRrH3f5TnOfKzb0n56he/B6a4bw==',
    wanted:
      /^(binding\/.*|dist\/(kernels\/\w+|register_all_kernels|nodejs_kernel_backend|int64_tensors)\.js)$/,
  },
  {
    name: 'node-api-headers',
    version: '1.9.0',
    sha512: '2oNILP4jXwRB4ywnYKjVk1YyJ96n2D4EOVJO6S3oYZ5PtbJrw3Yt9TpAuX3nBLMuzn74rnfGQrv13pS9vC+YiA==',
    wanted: /^include\//,
  },
]);

/** Modules that the kernels ask for. One bundle holds all of TF.js, and only SavedModels need the protos. */
const REDIRECTS: Readonly<Record<string, string>> = {
  '../package.json': '{ "type": "commonjs" }',
  '@tensorflow/tfjs/index.js': "module.exports = require('./dist/tf.es2017.js');",
  '@tensorflow/tfjs-core/index.js': "module.exports = require('@tensorflow/tfjs');",
  '@tensorflow/tfjs-node-gpu/dist/proto/api_pb.js': '',
};

export function hasTfjs(): boolean {
  return isInstalled(`tfjs-${VERSION}`);
}

/** The folder whose `node_modules/` holds TF.js and tfjs-node-gpu's kernels, fetched on first use. */
export function tfjsFolder(): Promise<string> {
  return installOnce(`tfjs-${VERSION}`, async (folder, scratch) => {
    await fillPackages(folder, scratch);
    for (const [name, text] of Object.entries(REDIRECTS)) {
      const path = join(folder, 'node_modules', name);
      await mkdir(dirname(path), { recursive: true });
      await writeFile(path, `${text}\n`);
    }
  });
}

/**
 * tfjs-node-gpu's native binding, compiled on first use, since the published one is tied to TensorFlow 2.9.
 * It is linked to nothing: it uses whichever libtensorflow its process has loaded, the CPU build or the CUDA one.
 */
export async function tfjsBindingPath(): Promise<string> {
  const file = 'tfjs_binding.node';
  const packages = join(await tfjsFolder(), 'node_modules');
  const libraries = dirname(await libtensorflowPath());
  const built = await installOnce(`tfjs-binding-${VERSION}`, (folder) =>
    runTool(process.env.CXX || 'c++', [
      ...['-std=c++17', '-O2', '-w', '-shared', '-fPIC', '-DNODE_GYP_MODULE_NAME=tfjs_binding'],
      ...(process.platform === 'darwin' ? ['-undefined', 'dynamic_lookup'] : []),
      ...['-I', join(packages, 'node-api-headers/include')],
      ...['-I', join(libraries, 'include'), '-I', join(libraries, '../include')],
      ...['tfjs_backend.cc', 'tfjs_binding.cc'].map((source) =>
        join(packages, '@tensorflow/tfjs-node-gpu/binding', source),
      ),
      ...['-o', join(folder, file)],
    ]),
  );
  return join(built, file);
}
