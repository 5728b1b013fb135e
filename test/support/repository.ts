import { cpSync, mkdirSync, mkdtempSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { afterEach } from '@jest/globals';
import { pino } from 'pino';
import { openRepository } from '../../gpu-worker/repository/repository.ts';
import { chooseSignature } from '../../gpu-worker/servable/call.ts';
import { fixtures } from './python.ts';
import { scratchFolder } from './tensorlane.ts';

const exports = fixtures('rollouts');

/** The folder of a model from `test/fixtures/rollouts.py`. An absolute path stands for itself. */
export const exported = (kind) => resolve(exports, kind);

/** Fills a folder: a path that ends in `/` gets the named export, whole and at once; any other gets the text. */
export function lay(entries, root = scratchFolder()) {
  for (const [path, content] of Object.entries(entries)) {
    const target = join(root, path);
    mkdirSync(dirname(target), { recursive: true });
    const draft = join(mkdtempSync(join(root, '.draft-')), 'entry');
    if (path.endsWith('/')) cpSync(exported(content), draft, { recursive: true });
    else writeFileSync(draft, content);
    renameSync(draft, target);
  }
  return root;
}

/** One call with one row: the version that answered, and its answer. */
export async function ask(repository, ref, x = 0) {
  const acquired = await repository.acquire(typeof ref === 'string' ? { name: ref } : ref);
  return acquired.use((lease) => askOn(lease, x));
}

export async function askOn(lease, x = 0) {
  const inputs = new Map([['x', { dtype: 'float32', shape: [1], data: Float32Array.of(x) }]]);
  const outputs = await lease.infer({ signature: chooseSignature(lease.servable), inputs });
  return { version: lease.servable.version, y: outputs.get('y').data[0] };
}

const opened = [];
afterEach(() => Promise.all(opened.splice(0).map((repository) => repository.stop())));

/** A repository that lasts for one test, with what it logs and measures. */
export async function open(root, settings = {}, context = {}) {
  const logs = [];
  const measured = {};
  const log = pino({}, { write: (line) => logs.push(JSON.parse(line).msg) });
  const metrics = {
    series: (metric, labels) => (value) => {
      const key = labels?.version === undefined ? metric : `${metric}/${labels.version}`;
      measured[key] ??= [];
      measured[key].push(value);
    },
  };
  const roots = root === undefined ? [] : [root];
  const repository = await openRepository(
    { roots, models: [], pollSeconds: 0.05, diskCacheFolder: scratchFolder(), ...settings },
    { log, metrics, ...context },
  );
  opened.push(repository);
  await repository.settled;
  return {
    repository,
    logs,
    measured,
    ask: (ref, x?) => ask(repository, ref, x),
    statusOf: (name, version) => repository.status(name)?.versions.find((each) => each.version === version),
    inMemory: () =>
      repository
        .loaded()
        .map(({ name, version }) => `${name}/${version}`)
        .sort(),
  };
}
