import { describe, expect, test } from '@jest/globals';
import { statementsOf } from './support/exported-types.ts';
import { INTERFACE } from './support/interface.ts';
import { readRelease, releases } from './support/releases.ts';

const lost = (before, now) => before.filter((statement) => !now.includes(statement));

describe.each(releases())('release %s', (version) => {
  const recorded = readRelease(version, 'interface');
  test.each(Object.keys(recorded))('has lost nothing of its %s', async (part) => {
    expect(recorded[part]).not.toEqual([]);
    expect(lost(recorded[part], await INTERFACE[part](readRelease(version, 'deployment')))).toEqual([]);
  });
});

describe('a type', () => {
  const options = (...members) =>
    `interface CallOptions {\n${members.map((each) => `    ${each};\n`).join('')}}`;
  const breaks = (before, now) =>
    lost(statementsOf('CallOptions', before), statementsOf('CallOptions', now)).length > 0;

  test.each([
    ['an optional field', options('a?: string'), options('a?: string', 'b?: number')],
    ['an optional parameter', options('f(a: string): void'), options('f(a: string, b?: number): void')],
    ['an alternative', "type Mode = 'a' | 'b';", "type Mode = 'a' | 'c' | 'b';"],
  ])('may gain %s', (_, before, now) => expect(breaks(before, now)).toBe(false));

  test.each([
    ['lose a field', options('a?: string', 'b?: number'), options('a?: string')],
    ["change a field's type", options('a?: string'), options('a?: number')],
    ['gain a required option', options('a?: string'), options('a?: string', 'b: number')],
    ['gain a required parameter', options('f(a: string): void'), options('f(a: string, b: number): void')],
    ['lose an alternative', "type Mode = 'a' | 'b';", "type Mode = 'a';"],
  ])('may not %s', (_, before, now) => expect(breaks(before, now)).toBe(true));
});
