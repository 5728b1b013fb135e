import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parseJson, stringifyJson } from '../../client/json.ts';
import { propertyRuns } from '../support/property.ts';

test('non-finite numbers and 64-bit integers are read whole, and text that looks like them stays text', () => {
  const text = String.raw`[NaN,-Infinity,-9223372036854775808,9007199254740991,0.12345678901234567,1234567890123456789.0,"a\" NaN 9007199254740993"]`;
  expect(parseJson(text)).toEqual([
    Number.NaN,
    -Infinity,
    -(2n ** 63n),
    2 ** 53 - 1,
    0.12345678901234566,
    1.2345678901234568e18,
    'a" NaN 9007199254740993',
  ]);
});

test('they are written as the server reads them, and so are bytes and typed arrays', () => {
  const value = {
    a: [Number.NaN, 2n ** 60n],
    file: Buffer.from('hi'),
    row: Float32Array.of(0.5, 2),
    absent: undefined,
  };
  expect(stringifyJson(value)).toBe('{"a":[NaN,1152921504606846976],"file":{"b64":"aGk="},"row":[0.5,2]}');
});

test('a value that would silently become {} is refused', () => {
  expect(() => stringifyJson([new Blob(['x'])])).toThrow('A Blob cannot be sent');
  expect(() => stringifyJson([Promise.resolve(1)])).toThrow('A Promise cannot be sent');
});

test('ordinary JSON is written and read as JSON.stringify and JSON.parse do', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => {
      const text = JSON.stringify(value);
      expect(stringifyJson(value)).toBe(text);
      const [, read] = parseJson(`[NaN,${text}]`);
      expect(JSON.stringify(read, (_, each) => (typeof each === 'bigint' ? Number(each) : each))).toBe(text);
    }),
    propertyRuns(500),
  );
});
