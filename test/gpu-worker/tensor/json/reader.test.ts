import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { JsonReader } from '../../../../gpu-worker/tensor/json/reader.ts';
import { propertyRuns } from '../../../support/property.ts';

const PARTS = [...'\\\\\\"/bfnrtuUxa0F9 é😀\n', '\\u00e9', '\\ud83d\\ude00', '\\u12'];
const strings = fc.array(fc.constantFrom(...PARTS), { maxLength: 8 }).map((parts) => `"${parts.join('')}"`);

function outcome(read) {
  try {
    return read();
  } catch {
    return 'refused';
  }
}

function whole(text, read) {
  const reader = new JsonReader(Buffer.from(text));
  const value = read(reader);
  reader.expectEnd();
  return value;
}

test('a string is read, or refused, as JSON.parse does it, and is checked as closely when it is passed over', () => {
  fc.assert(
    fc.property(strings, (text) => {
      const expected = outcome(() => Buffer.from(JSON.parse(text)));
      expect(outcome(() => whole(text, (reader) => reader.readStringBytes()))).toEqual(expected);
      const skipped = outcome(() => whole(text, (reader) => reader.skipValue()));
      expect(skipped).toBe(expected === 'refused' ? 'refused' : undefined);
    }),
    propertyRuns(2000),
  );
});

test.each(['"a\\qb"', '"\\u12"', '"\\u00zz"', '"\\q\\n"'])('%s is refused for its escape', (text) => {
  expect(() => whole(` ${text}`, (reader) => reader.skipValue())).toThrow(
    'bad backslash escape at offset: 1',
  );
});
