import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { beforeAll, expect, test } from '@jest/globals';
import { pythonProgram } from './python.ts';

/**
 * Makes a test of each `def case_NAME()` in a script, which prints what each one gave as a JSON object: `"ok"`, or
 * its traceback. One process runs them all, since importing TensorFlow takes seconds.
 */
export function pythonCases(environment, script, getArguments) {
  const python = pythonProgram(environment);
  let outcomes;
  beforeAll(async () => {
    outcomes = JSON.parse((await promisify(execFile)(python, [script, ...getArguments()])).stdout);
  });
  for (const [, name] of readFileSync(script, 'utf8').matchAll(/^def case_(\w+)/gm)) {
    test(name.replaceAll('_', ' '), () => expect(outcomes[name]).toBe('ok'));
  }
}
