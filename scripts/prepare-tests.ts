/** Installs the runtimes, the Python environments and the Hub's models, so that no test has to within its time limit. */
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { packagePath } from '../contracts/installation.ts';
import { PLATFORM } from '../gpu-worker/platform/runtimes/install.ts';
import { buildStandIn, installCudaRuntimes } from '../test/support/cuda/build.ts';
import { FULL_HUB_MODELS, HUB_MODELS, hubFolder } from '../test/support/hub.ts';
import { languageModel, vllmSource } from '../test/support/language-model.ts';
import { tablePython } from '../test/support/table-python.ts';
import { torchPython } from '../test/support/torch-python.ts';
import { pythonProgram } from './python.ts';

execFileSync(process.execPath, [packagePath('dist/tensorlane.js'), 'runtimes'], {
  stdio: ['ignore', 'ignore', 'inherit'],
});
// The CUDA builds exist for no other platform.
if (PLATFORM === 'linux-x64') {
  installCudaRuntimes();
  buildStandIn();
}
for (const file of readdirSync(packagePath('test/python'))) {
  if (file.endsWith('.txt')) pythonProgram(file.replace(/\.txt$/, ''));
}
await tablePython();
await torchPython();
for (const name of [...HUB_MODELS, ...(process.env.FULL_TESTS ? FULL_HUB_MODELS : [])]) await hubFolder(name);
await languageModel();
if (process.env.FULL_TESTS) await vllmSource();
