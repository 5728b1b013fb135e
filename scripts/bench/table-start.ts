/** With its environment cached, how soon a scikit-learn model is ready, against bare Python importing and loading it. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import { packagePath } from '../../contracts/installation.ts';
import { TABLE_REQUIREMENTS, tablePython } from '../../test/support/table-python.ts';
import { ROUNDS } from './measure.ts';
import { median, printTable, printTargets } from './report.ts';

const python = await tablePython();
const repository = mkdtempSync(join(tmpdir(), 'tensorlane-bench-'));
const folder = join(repository, 'churn/1');
const model = join(folder, 'churn.joblib');

async function millisecondsOf(work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

function bareMs(): Promise<number> {
  // Python would otherwise be timed while it frees its modules, too.
  const program = 'import joblib, os, sys; joblib.load(sys.argv[1]); os._exit(0)';
  return millisecondsOf(() => execFileSync(python, ['-c', program, model]));
}

/** From the start of the command until the model has loaded, been probed and can be called. */
async function servedMs(): Promise<number> {
  const start = performance.now();
  const worker = await startPrivateWorker([model]);
  const ms = performance.now() - start;
  const { ok } = await fetch(`http://127.0.0.1:${worker.httpPort}/v2/models/churn/ready`);
  await worker.stop();
  if (!ok) throw new Error('The model did not load.');
  return ms;
}

/** From the request to load it, in a server that is running, until it can be called. */
async function loadedMs(): Promise<number> {
  const worker = await startPrivateWorker([
    `--model-repository=${repository}`,
    '--model-control-mode=explicit',
  ]);
  const url = `http://127.0.0.1:${worker.httpPort}/v2/repository/models/churn/load`;
  return millisecondsOf(async () => {
    const response = await fetch(url, { method: 'POST' });
    if (!response.ok) throw new Error(await response.text());
  }).finally(worker.stop);
}

try {
  mkdirSync(folder, { recursive: true });
  execFileSync(python, [packagePath('examples/churn/train.py')], { cwd: folder });
  // With these requirements the worker opens the environment that bare Python runs in.
  writeFileSync(join(folder, 'requirements.txt'), TABLE_REQUIREMENTS.join('\n'));
  await servedMs();
  const rounds: number[][] = [];
  while (rounds.length < ROUNDS) rounds.push([await bareMs(), await servedMs(), await loadedMs()]);
  const medianOf = (column: number): number => median(rounds.map((round) => round[column] as number));
  const [bare, served, loaded] = [medianOf(0), medianOf(1), medianOf(2)];
  printTable(
    'A pipeline with a forest of 100 trees',
    ['', 'Ready after ms'],
    [
      ['Bare Python: import and joblib.load', bare],
      ['tensorlane serve, from its start', served],
      ['A load in a running server', loaded],
    ],
  );
  printTargets('Start of a table model, against bare Python', [
    ['From the start of the server', served / bare, 'at most', 1.5],
    ['In a running server', loaded / bare, 'at most', 1.5],
  ]);
} finally {
  rmSync(repository, { recursive: true, force: true });
}
