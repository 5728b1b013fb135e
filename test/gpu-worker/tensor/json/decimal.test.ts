import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { MAX_NUMBER_BYTES, printFloat32, printInteger } from '../../../../gpu-worker/tensor/json/decimal.ts';
import { JsonReader } from '../../../../gpu-worker/tensor/json/reader.ts';
import { readTensor } from '../../../../gpu-worker/tensor/json/tensor-builder.ts';
import { propertyRuns } from '../../../support/property.ts';

/** Only a number in a list gets to the scanner. */
const read = (text) => readTensor(new JsonReader(Buffer.from(`[${text}]`)), 'float32', 'x').data[0];

function printed(print, value) {
  const bytes = Buffer.alloc(MAX_NUMBER_BYTES);
  return bytes.toString('latin1', 0, print(bytes, 0, value));
}

const float32OfBits = (bits) => new Float32Array(Uint32Array.of(bits).buffer)[0];
const finiteFloat32 = fc
  .integer({ min: 0, max: 2 ** 32 - 1 })
  .map(float32OfBits)
  .filter(Number.isFinite);

test('any decimal reads as the float32 nearest to what JSON.parse gives', () => {
  const decimal = fc.stringMatching(/^-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,2})?$/);
  fc.assert(
    fc.property(decimal, (text) => {
      const expected = Math.fround(JSON.parse(text));
      if (Number.isFinite(expected)) expect(read(text)).toBe(expected);
      else expect(() => read(text)).toThrow('too large');
    }),
    propertyRuns(3000),
  );
});

test('a decimal on or beside the midpoint of two float32 values rounds as JSON.parse and Math.fround do', () => {
  fc.assert(
    fc.property(fc.integer({ min: 0, max: 0x7f7ffffe }), fc.integer({ min: 7, max: 21 }), (bits, digits) => {
      const text = ((float32OfBits(bits) + float32OfBits(bits + 1)) / 2).toPrecision(digits);
      expect(read(text)).toBe(Math.fround(JSON.parse(text)));
    }),
    propertyRuns(3000),
  );
});

test('every printed float32 is a JSON float that reads back as itself', () => {
  fc.assert(
    fc.property(finiteFloat32, (value) => {
      const text = printed(printFloat32, value);
      expect(text).toMatch(/[.e]/);
      expect(Math.fround(JSON.parse(text))).toBe(value);
    }),
    propertyRuns(5000),
  );
});

test.each([
  [4, '4.0'],
  [0.2, '0.2'],
  [-0, '-0.0'],
  [1111113.5, '1111113.5'],
  [0.00003, '3e-5'],
  [2e10, '2e10'],
])('%p is printed as %s', (value, text) => {
  expect(printed(printFloat32, Math.fround(value))).toBe(text);
});

test('integers are printed as String prints them', () => {
  fc.assert(
    fc.property(fc.integer({ min: -(2 ** 31), max: 2 ** 32 - 1 }), (value) => {
      expect(printed(printInteger, value)).toBe(String(value));
    }),
    propertyRuns(1000),
  );
});
