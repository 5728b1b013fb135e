import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { findJsonError } from '../../playground/json-errors.ts';

const EXPECTED = { inputNames: ['width', 'height'], signatureName: 'serving_default', isDefault: true };

function parses(json) {
  try {
    return JSON.parse(json) !== undefined;
  } catch {
    return false;
  }
}

test('finds a syntax error in just the bodies that JSON.parse refuses', () => {
  const slip = fc.constantFrom('', ...',:[]{}"\\\n\t\u00a0 0-.ex');
  const edits = fc.property(fc.json(), fc.nat(), fc.nat(2), slip, (value, at, cut, put) => {
    const start = at % (value.length + 1);
    const json = `{"a":${value.slice(0, start)}${put}${value.slice(start + cut)}}`;
    expect(findJsonError(json, EXPECTED)?.kind !== 'syntax').toBe(parses(json));
  });
  fc.assert(edits, { seed: 1, numRuns: 2000 });
});

test.each([
  ['{"instances": [1, 2,\n]}', ',', 'Remove the comma before ].'],
  ['{"instances": [[1, 2]', '[', 'This [ is never closed.'],
  ["{'instances': [1]}", "'instances'", 'Expected a name in double quotes'],
  ['{"instances": [True]}', 'True', 'true, false or null, but found True.'],
  ['{"instances": ["a]\n}', '"a]', 'It must end with " on the same line'],
  ['{"instances": [1]}}', '}', 'Expected nothing after the last }'],
  ['[1, 2]', '[', 'Expected an object'],
  ['{"instnaces": [1]}', '"instnaces"', 'Did you mean "instances"?'],
  [
    '{"signature": 1, "signatur_name": "a", "inputs": 1}',
    '"signatur_name"',
    'Did you mean "signature_name"?',
  ],
  ['{"inputs": {"Width": [1], "height": [2]}}', '"Width"', 'Did you mean "width"?'],
  ['{"instances": [{"width": 1, "height": 2}, {"heigth": 2}]}', '"heigth"', 'Did you mean "height"?'],
  ['{"signature_name": "other", "inputs": 1}', '"other"', 'This calls another signature.'],
])('points at what is wrong in %j', (json, text, message) => {
  const mistake = findJsonError(json, EXPECTED);
  expect(mistake.message).toContain(message);
  expect(json.slice(mistake.start, mistake.end)).toBe(text);
});

test.each([
  '{"instances": [NaN, -Infinity, Infinity]}',
  '{"instances": [{"width": 1, "height": 2, "weight": 3, "id": 4}]}',
  '{"instances": [{"width": {"b64": "AA=="}}], "signature_name": "serving_default"}',
])('finds nothing wrong with %s', (json) => {
  expect(findJsonError(json, EXPECTED)).toBeUndefined();
});
