import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { score } from './datasets.ts';
import { fixtures, pythonProgram } from './python.ts';

const [models, tables] = [fixtures('table-models'), fixtures('tables', 'tables')];
const expected = JSON.parse(readFileSync(join(models, 'expected.json'), 'utf8'));

export const tableModel = (name) => join(models, name);
export const tablePath = (name) => join(tables, name);

/** What ONNX Runtime answers in Python: `sk` by the customer's country, and `xgb` by the income. */
export function answerOf(model, key) {
  const { label, probabilities } = expected[model][key];
  return { label, probabilities: probabilities.map((value) => expect.closeTo(value, 5)) };
}

/** Scores one of the tables that Python wrote. */
export const scoreTable = (model, name, options?) =>
  score(model, readFileSync(tablePath(name)), { name, ...options });

/** What pandas, DuckDB and Polars read in each `kind=path`. */
export function readTables(...requests) {
  const script = packagePath('test/python/read-tables.py');
  return JSON.parse(
    execFileSync(pythonProgram('tables'), [script, ...requests], { stdio: 'pipe' }).toString(),
  );
}
