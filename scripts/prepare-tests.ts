/** Installs the runtimes and the Python environments, so that no test has to within its time limit. */
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { packagePath } from '../contracts/installation.ts';
import { PLATFORM } from '../gpu-worker/platform/runtimes/install.ts';
import { buildStandIn, installCudaRuntimes } from '../test/support/cuda/build.ts';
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
