/** Exports Hugging Face models as `push` does, and serves the result. */
import { randomUUID } from 'node:crypto';
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect } from '@jest/globals';
import { exportVersion } from '../../gpu-worker/repository/export/export-version.ts';
import { scratchFolder, serve } from './tensorlane.ts';

/** With this, a server fails to load any model that needs Python. */
export const NO_PYTHON = { TENSORLANE_PYTHON: '/no/such/python' };

const cached = new Set();
afterAll(() => {
  for (const directory of cached) rmSync(directory, { recursive: true, force: true });
});

/** A copy of `source` that no earlier run has exported, so that the cache hides nothing. */
export function freshCopy(source, yaml = '') {
  const directory = join(scratchFolder(), 'model');
  cpSync(source, directory, { recursive: true });
  writeFileSync(join(directory, 'model.yaml'), `source: ${randomUUID()}\n${yaml}`);
  return directory;
}

/** The outcome, with the lines of `progress` that it gave. What it leaves in the cache is removed with the test file. */
export async function exportModel(directory, options = {}) {
  const progress = [];
  const keep = (line) => progress.push(line);
  const outcome = await exportVersion({
    directory,
    name: 'm',
    progress: { info: keep, warn: keep },
    ...options,
  });
  if (outcome.path !== 'unchanged') cached.add(outcome.directory);
  return { ...outcome, progress };
}

/** Serves a version's folder as the model `m`. */
export async function serveFolder(directory, env = NO_PYTHON) {
  const repository = scratchFolder();
  cpSync(directory, join(repository, 'm', '1'), { recursive: true });
  const server = await serve([repository], { env });
  async function predict(instances) {
    const { status, text, json } = await server.call('/v1/models/m:predict', { instances });
    expect({ status, text }).toMatchObject({ status: 200 });
    return json.predictions;
  }
  return { ...server, predict, repository };
}

/** What the export of `source` answers, on a server that cannot start Python. */
export async function exportedAnswers(source, instances) {
  const outcome = await exportModel(freshCopy(source));
  expect(outcome).toMatchObject({ path: 'onnx', report: [expect.stringContaining("of the original's")] });
  const server = await serveFolder(outcome.directory);
  return server.predict(instances).finally(server.stop);
}
