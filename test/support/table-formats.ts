/** The models of test/fixtures/table-formats.py, and their libraries' answers. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { fixtures } from './python.ts';
import { tablePython } from './table-python.ts';

export async function tableFixtures() {
  return fixtures('table-formats', await tablePython());
}

/** A model's rows, and its library's answers as `predictions` has them: one output is a bare value. */
export function tableCase(root, name) {
  const { instances, answers } = JSON.parse(readFileSync(join(root, `${name}.json`), 'utf8'));
  const predictions = answers.map((answer) =>
    Object.keys(answer).length === 1 ? Object.values(answer)[0] : answer,
  );
  return { instances, predictions };
}

/** Matches the same structure, with each number within 1e-5. */
export function closeTo(value) {
  if (typeof value === 'number') return expect.closeTo(value, 5);
  if (Array.isArray(value)) return value.map(closeTo);
  if (typeof value !== 'object') return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, closeTo(each)]));
}
