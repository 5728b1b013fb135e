import { execFileSync } from 'node:child_process';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { scratchFolder, serve } from '../support/tensorlane.ts';
import { torchPython } from '../support/torch-python.ts';

const python = await torchPython();

test('the example trains, and is served in the environment that its file names', async () => {
  const folder = scratchFolder();
  cpSync(packagePath('examples/pytorch'), folder, { recursive: true });
  execFileSync(python, ['train.py'], { cwd: folder });
  const server = await serve([join(folder, 'models')]);
  const { json } = await server.call('/v1/models/circle:predict', '{"instances": [[0.1, 0.2], [2, 0]]}');
  expect(json).toMatchObject({ predictions: [{ classes: ['inside'] }, { classes: ['outside'] }] });
}, 300_000);
