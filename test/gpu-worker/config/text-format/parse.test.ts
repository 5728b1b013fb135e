import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../../contracts/limits.ts';
import { parseTextFormat } from '../../../../gpu-worker/config/text-format/parse.ts';
import { parseProtos } from '../../../../gpu-worker/transport/grpc/service.ts';
import { propertyRuns } from '../../../support/property.ts';

const type = parseProtos(`
  syntax = "proto3";
  enum Colour { RED = 0; GREEN = 1; }
  message Loose { option (open) = true; int32 kept = 1; }
  message Item {
    string name = 1;
    int32 count = 2;
    uint64 big = 3;
    double ratio = 4;
    bool on = 5;
    bytes blob = 6;
    Colour colour = 7;
    repeated int64 dims = 8;
    repeated Item items = 9;
    map<string, int64> labels = 10;
    map<string, Item> named = 11;
    oneof choice { Item left = 12; Item right = 13; }
    Loose loose = 14;
  }`).lookupType('Item');

const parse = (file) => parseTextFormat(type, file, 'f');

describe('protobuf text format', () => {
  test.each([
    ['', {}],
    ['name: "a" count: -3 on: True colour: GREEN', { name: 'a', count: -3, on: true, colour: 'GREEN' }],
    ["name : 'a#b'; # comment\n count: 0x1F, colour: 1", { name: 'a#b', count: 31, colour: 'GREEN' }],
    ['count: 010', { count: 8 }],
    ['ratio: -1.5e-2f', { ratio: -0.015 }],
    ['ratio: -inf', { ratio: -Infinity }],
    ['dims: 1 dims: [ -1, 16, ] dims: []', { dims: [1, -1, 16] }],
    [
      'items {} items: < count: 1 > items [ {}, { on: f } ]',
      { items: [{}, { count: 1 }, {}, { on: false }] },
    ],
    [
      'labels { key: "a" value: 1 } labels [{ value: 2 key: "b" }, { key: "c" }]',
      { labels: { a: 1, b: 2, c: 0 } },
    ],
    ['named { key: "a" value: { count: 1 } }', { named: { a: { count: 1 } } }],
    ['name: "a" "b"\n \'c\'', { name: 'abc' }],
    [
      String.raw`name: "\303\251 \xc3\xa9 \u00e9 \ud83d\ude00 \U0001F600 é\n\"\\"`,
      { name: 'é é é 😀 😀 é\n"\\' },
    ],
    [String.raw`blob: "\377\0"`, { blob: Buffer.from([255, 0]) }],
    ['loose { a { b: [1, -2] c: "x" "y" } kept: 1 d: E }', { loose: { kept: 1, $unknown: ['a', 'd'] } }],
  ])('reads %j', (text, expected) => {
    expect(parse(text)).toEqual(expected);
  });

  test.each([
    ['name: "a"\n  cuont: 1', 'f:2:3: Item has no field "cuont". Did you mean count?'],
    ['constructor: 1', 'f:1:1: Item has no field "constructor". Its fields are name, count,'],
    ['count: 1\r\ncount: 2', 'f:2:1: count is set twice'],
    ['left {} right {}', 'f:1:9: right and left cannot both be set'],
    ['count: 1.5', 'f:1:8: expected a whole number for count, but found "1.5"'],
    ['count: 09', 'a leading zero means octal'],
    ['count: 2147483648', 'f:1:8: count is 2147483648, but must be from -2147483648 to 2147483647'],
    ['big: -1', 'must be from 0 to 18446744073709551615'],
    ['count: [1]', 'expected a whole number for count, but found "["'],
    ['count 1', 'f:1:7: expected ":" after count'],
    ['colour: "RED"', 'expected one of RED, GREEN for colour, without quotes'],
    ['name: a', 'expected a string in quotes for name'],
    ['name: "a\n"', 'f:1:7: this string has no closing "'],
    ['name: “a”', 'Use straight quotes'],
    [String.raw`name: "C:\models"`, 'is not an escape'],
    [String.raw`name: "\377"`, 'do not spell UTF-8'],
    ['\nitems {\n count: 1', 'f:2:7: this "{" is never closed'],
    ['items { >', 'f:1:9: expected a field\'s name or "}"'],
    ['}', "f:1:1: expected a field's name"],
    ['dims: [1 2]', 'f:1:10: expected "," or "]"'],
    ['dims: [1,', 'but the file ends'],
  ])('refuses %j', (text, message) => {
    expect(() => parse(text)).toThrow(message);
  });

  test('a file reads the same in the encodings that Windows tools save', () => {
    const text = 'name: "é"\r\n#comment\rcount:\u00a01\r\n';
    const utf16 = (prefix) => Buffer.from(prefix + text, 'utf16le');
    for (const file of [Buffer.from(`\ufeff${text}`), utf16('\ufeff'), utf16(''), utf16('\ufeff').swap16()]) {
      expect(parse(file)).toEqual({ name: 'é', count: 1 });
    }
  });

  test('another encoding does no harm in a comment, and is named in a value', () => {
    expect(parse(Buffer.from('# café\ncount: 1', 'latin1'))).toEqual({ count: 1 });
    expect(() => parse(Buffer.from('name: "café"', 'latin1'))).toThrow('Save the file as UTF-8');
  });

  test('a map key is only a key', () => {
    const { named } = parse('named { key: "__proto__" value { count: 1 } }');
    expect(Object.entries(named)).toEqual([['__proto__', { count: 1 }]]);
  });

  test('depth and size are bounded', () => {
    expect(() => parse('left {'.repeat(100_000))).toThrow('nested more than 100 deep');
    expect(() => parse(`loose {${'a {'.repeat(100_000)}`)).toThrow('nested more than 100 deep');
    expect(() => parse(Buffer.alloc(MODEL_LIMITS.configBytes + 1))).toThrow('limit of 16 MiB');
  });
});

describe('protobuf text format, on generated files', () => {
  const text = fc.string({ unit: 'grapheme' }).filter((value) => !value.includes('\ufffd'));
  const { item } = fc.letrec((tie) => ({
    item: fc.record(
      {
        name: text,
        count: fc.integer(),
        ratio: fc.double({ noNaN: true, noDefaultInfinity: true }).map((value) => value + 0),
        on: fc.boolean(),
        dims: fc.array(fc.maxSafeInteger(), { minLength: 1 }),
        items: fc.array(fc.oneof({ maxDepth: 2 }, fc.constant({}), tie('item')), {
          minLength: 1,
          maxLength: 3,
        }),
      },
      { requiredKeys: [] },
    ),
  }));

  /** Writes a message, with each choice of spelling taken from `choices`. */
  function print(message, choices) {
    const pick = (...options) => options[choices.next().value % options.length];
    const gap = () => pick(' ', '\n', '\t', ' # "{\r\n');
    const octal = (value) => [...Buffer.from(value)].map((byte) => `\\${byte.toString(8)}`).join('');
    const printValue = (value) => {
      if (typeof value === 'string') return pick(JSON.stringify(value), `'${octal(value)}'`);
      if (typeof value !== 'object') return String(value);
      const [open, close] = pick('{}', '<>');
      return open + gap() + print(value, choices) + close;
    };
    return Object.entries(message)
      .flatMap(([name, value]) => {
        const values = [value].flat().map(printValue);
        const written = Array.isArray(value) ? pick(values, [`[${values.join(`,${gap()}`)}]`]) : values;
        return written.map((each) => `${name}${pick('', gap())}:${each}${pick('', ',', ';')}${gap()}`);
      })
      .join('');
  }

  const choices = fc.infiniteStream(fc.nat());

  test('every spelling of a message reads back as that message', () => {
    fc.assert(
      fc.property(item, choices, (message, stream) => {
        expect(parse(print(message, stream))).toEqual(message);
      }),
      propertyRuns(300),
    );
  });

  test('a damaged file is read, or refused with a line and a column', () => {
    const junk = fc.string({ unit: fc.constantFrom(...'{}<>[]:,;-"\'\\#\nxuU09.e é\0'), maxLength: 4 });
    fc.assert(
      fc.property(item, choices, fc.nat(), fc.nat(4), junk, (message, stream, place, cut, inserted) => {
        const whole = print(message, stream);
        const at = place % (whole.length + 1);
        try {
          parse(whole.slice(0, at) + inserted + whole.slice(at + cut));
        } catch (error) {
          expect(error).toBeInstanceOf(TensorlaneError);
          expect(error.message).toMatch(/^f:\d+:\d+: /);
        }
      }),
      propertyRuns(1000),
    );
  });
});
