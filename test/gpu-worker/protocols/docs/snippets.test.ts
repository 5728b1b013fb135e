import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { formatJson, parseAnswer } from '../../../../gpu-worker/protocols/docs/page/json-text.ts';
import { shellWord } from '../../../../gpu-worker/protocols/docs/snippets.ts';

test('a shell reads back any word as it was', () => {
  const words = fc.sample(fc.string({ unit: fc.constantFrom(...'a \'"$`\\!*?;&|<>(){}~#\n-é') }), {
    seed: 1,
    numRuns: 300,
  });
  const printed = execFileSync('sh', ['-c', `printf '%s\\0' ${words.map(shellWord).join(' ')}`], {
    encoding: 'utf8',
  });
  expect(printed.split('\0').slice(0, -1)).toEqual(words);
});

test('laying out JSON changes no value', () => {
  fc.assert(
    fc.property(fc.json(), (json) => void expect(parseAnswer(formatJson(json))).toEqual(JSON.parse(json))),
    { seed: 1 },
  );
  expect(formatJson('[9007199254740993,4.0,NaN]')).toBe('[9007199254740993, 4.0, NaN]');
});

test('an answer with NaN can be read, and strings that look like it are kept', () => {
  expect(parseAnswer('["NaN",NaN,-Infinity,1]')).toEqual(['NaN', null, null, 1]);
});
