import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { ARRAY_TYPES } from '../../../../gpu-worker/tensor/dtype.ts';
import { JsonReader } from '../../../../gpu-worker/tensor/json/reader.ts';
import { readTensor } from '../../../../gpu-worker/tensor/json/tensor-builder.ts';
import { JsonWriter } from '../../../../gpu-worker/tensor/json/writer.ts';
import { propertyRuns } from '../../../support/property.ts';

function read(text, dtype) {
  const reader = new JsonReader(Buffer.from(text));
  const tensor = readTensor(reader, dtype, 'x');
  reader.expectEnd();
  return tensor;
}

const write = (tensor) => Buffer.concat(new JsonWriter().tensor(tensor).take()).toString();

test('b64 may hold a whole data: URL', () => {
  expect(write(read('{"b64":"data:image/png;base64,/wA="}', 'string'))).toBe('{"b64":"/wA="}');
});

const nested = (shape, element) =>
  shape.reduceRight((item, size) => fc.array(item, { minLength: size, maxLength: size }), element);
const shaped = (element) =>
  fc
    .array(fc.integer({ min: 1, max: 4 }), { maxLength: 4 })
    .chain((shape) => fc.tuple(fc.constant(shape), nested(shape, element)));
const indent = fc.constantFrom(undefined, 1, '\t', '\r\n');
const flat = (value) => [value].flat(Number.POSITIVE_INFINITY);

/** The shape of parsed JSON that is a block of numbers, or nothing. */
function shapeOf(value) {
  if (!Array.isArray(value))
    return Number.isFinite(Math.fround(typeof value === 'number' ? value : NaN)) ? [] : undefined;
  const inner = value.map(shapeOf);
  const alike = inner.every((shape) => shape && String(shape) === String(inner[0]));
  return alike ? [value.length, ...(inner[0] ?? [])] : undefined;
}

/** Text that is no block of numbers must get a clean refusal. */
function expectToReadAsJsonParse(text) {
  let parsed;
  try {
    parsed = JSON.parse(text);
  } catch {}

  const shape = shapeOf(parsed);
  if (shape === undefined) return void expect(() => read(text, 'float32')).toThrow(TensorlaneError);
  const { shape: found, data } = read(text, 'float32');
  expect(found).toEqual(shape);
  expect(flat(parsed).findIndex((value, at) => !Object.is(Math.fround(value), data[at]))).toBe(-1);
}

describe.each([
  ['float32', fc.double({ min: -1e38, max: 1e38, noNaN: true })],
  ['float64', fc.double({ noNaN: true, noDefaultInfinity: true })],
  ['int8', fc.integer({ min: -128, max: 127 })],
  ['uint8', fc.nat(255)],
  ['int16', fc.integer({ min: -32768, max: 32767 })],
  ['uint16', fc.nat(65535)],
  ['int32', fc.integer()],
  ['uint32', fc.integer({ min: 0, max: 2 ** 32 - 1 })],
  ['bool', fc.boolean()],
])('%s', (dtype, element) => {
  test('reads as JSON.parse does, and is written so that JSON.parse reads the same', () => {
    fc.assert(
      fc.property(shaped(element), indent, ([shape, value], space) => {
        const text = JSON.stringify(value, null, space);
        const expected = [...ARRAY_TYPES[dtype].from(flat(JSON.parse(text)))];
        const tensor = read(text, dtype);
        expect([tensor.shape, [...tensor.data]]).toEqual([shape, expected]);
        expect([...ARRAY_TYPES[dtype].from(flat(JSON.parse(write(tensor))))]).toEqual(expected);
      }),
      propertyRuns(150),
    );
  });
});

test.each([
  ['int64', fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n })],
  ['uint64', fc.bigInt({ min: 0n, max: 2n ** 64n - 1n })],
])('%s keeps every digit, both ways', (dtype, element) => {
  fc.assert(
    fc.property(fc.array(element), (values) => {
      const tensor = read(`[${values}]`, dtype);
      expect([...tensor.data]).toEqual(values);
      expect(write(tensor)).toBe(`[${values}]`);
    }),
    propertyRuns(200),
  );
});

test('strings in any script, escaped or not, read as their UTF-8', () => {
  const escapeAll = (text) =>
    text.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
  fc.assert(
    fc.property(shaped(fc.string({ unit: 'binary' })), fc.boolean(), ([, value], ascii) => {
      const text = JSON.stringify(value);
      const tensor = read(ascii ? escapeAll(text) : text, 'string');
      expect(tensor.data.map(String)).toEqual(flat(value));
      expect(JSON.parse(write(tensor))).toEqual(value);
    }),
    propertyRuns(200),
  );
});

test('damaged text gives what JSON.parse gives, or a clean refusal where that is no block of numbers', () => {
  const damage = fc.tuple(fc.nat(), fc.nat(3), fc.stringMatching(/^[[\],.\-+e0-9 "{}a]{0,3}$/));
  const numbers = shaped(fc.oneof(fc.nat(300), fc.double({ min: -9, max: 9, noNaN: true })));
  fc.assert(
    fc.property(numbers, fc.array(damage, { minLength: 1, maxLength: 3 }), ([, value], cuts) => {
      const text = cuts.reduce((whole, [place, length, added]) => {
        const at = place % (whole.length + 1);
        return whole.slice(0, at) + added + whole.slice(at + length);
      }, JSON.stringify(value));
      expectToReadAsJsonParse(text);
    }),
    propertyRuns(3000),
  );
});

test('float32 lists far longer than the scanner holds read as JSON.parse does, wherever they are cut', () => {
  const digits = (max) => fc.stringMatching(new RegExp(`^[0-9]{1,${max}}$`));
  const number = fc
    .tuple(
      fc.constantFrom('', '-'),
      fc.oneof(fc.constant(0), fc.nat(300), fc.maxSafeNat()),
      fc.oneof(
        fc.constant(''),
        digits(40).map((text) => `.${text}`),
        fc.nat(34).map((n) => `.${'0'.repeat(n)}7`),
      ),
      fc.oneof(
        fc.constant(''),
        fc.integer({ min: -60, max: 20 }).map((power) => `e${power}`),
      ),
    )
    .map((parts) => parts.join(''));
  const layout = fc.tuple(fc.constantFrom(',', ', ', ' ,\n  '), fc.nat(40));
  fc.assert(
    fc.property(fc.array(number, { minLength: 60, maxLength: 60 }), layout, (numbers, [comma, indent]) => {
      const row = (at) => `[${[0, 1, 2].map((step) => `[${numbers[(at + step * 7) % 60]}]`).join(comma)}]`;
      const text = `${' '.repeat(indent)}[${Array.from({ length: 2500 }, (_, at) => row(at)).join(comma)}]`;
      const { shape, data } = read(text, 'float32');
      expect(shape).toEqual([2500, 3, 1]);
      const expected = Float32Array.from(flat(JSON.parse(text)));
      expect(expected.findIndex((value, at) => !Object.is(value, data[at]))).toBe(-1);
    }),
    propertyRuns(60),
  );
});

test('runs of one short number read as JSON.parse does, in any nesting, whole or damaged', () => {
  const run = fc.tuple(fc.constantFrom('0', '0.0', '-1', '255', '1e2', '0.5'), fc.nat(500));
  const layout = fc.tuple(fc.constantFrom([], [1], [2], [3, 1], [1, 1]), fc.constantFrom(',', ', '));
  const damage = fc.option(fc.tuple(fc.nat(), fc.constantFrom('', ',0', ']', '[', '0')), { freq: 2 });
  fc.assert(
    fc.property(fc.array(run, { maxLength: 12 }), layout, damage, (runs, [inner, comma], cut) => {
      const numbers = runs.flatMap(([number, count]) => Array(count * 6).fill(number));
      const group = (items, size) =>
        Array.from({ length: items.length / size }, (_, at) => items.slice(at * size, (at + 1) * size)).map(
          (list) => `[${list.join(comma)}]`,
        );
      const whole = `[${inner.reduceRight(group, numbers).join(comma)}]`;
      const at = cut ? cut[0] % whole.length : 0;
      const text = cut ? whole.slice(0, at) + cut[1] + whole.slice(at + 1) : whole;
      expectToReadAsJsonParse(text);
    }),
    propertyRuns(40),
  );
});

test('each of many short strings is read as itself, again and again', () => {
  const names = Array.from({ length: 5000 }, (_, at) => at.toString(36).repeat(1 + (at % 12)));
  const text = JSON.stringify([...names, '', ...names]);
  expect(new JsonReader(Buffer.from(text)).readValue()).toEqual(JSON.parse(text));
});

test('a reader takes no digit from past its end, or from another reader', () => {
  const bytes = Buffer.from('[1.5,2.25]\n[3,4]');
  expect(() => readTensor(new JsonReader(bytes, 0, 8), 'float32', 'x')).toThrow('the end of the text');
  const lines = new JsonReader(bytes, 0, 10);
  expect([...readTensor(lines, 'float32', 'x').data]).toEqual([1.5, 2.25]);
  expect([...read('[9,9,9,9,9,9,9,9,9]', 'float32').data]).toHaveLength(9);
  lines.end = bytes.length;
  expect([...readTensor(lines, 'float32', 'x').data]).toEqual([3, 4]);
});

test.each([
  ['[1,300]', 'uint8', 'takes uint8, but got 300, which is outside 0 to 255, at [1]'],
  ['[1.5]', 'int32', 'not an exact whole number'],
  ['[[1],[null]]', 'float32', 'got null at [1,0]'],
  ['[1]', 'bool', 'takes bool, but got 1'],
  ['[70000]', 'float16', 'too large'],
  ['[[1,2],[3]]', 'float32', '1 items at [1], where others have 2'],
  ['[{"b64":"%%"}]', 'string', 'not base64'],
  ['['.repeat(100_000), 'float32', 'nested more than 100 deep'],
])('refusal %#: a value that does not fit is named, with its place', (text, dtype, message) => {
  expect(() => read(text, dtype)).toThrow(message);
});

test('bytes that are not UTF-8 are written as base64', () => {
  expect(write(read('[{"b64":"/wA="},"é"]', 'string'))).toBe('[{"b64":"/wA="},"é"]');
});
