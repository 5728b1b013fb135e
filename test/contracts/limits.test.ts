import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import * as limits from '../../contracts/limits.ts';

const UNIT_BYTES = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };

test('the table of limits states every limit at its value, and no other', () => {
  const page = readFileSync(packagePath('docs/reliability.md'), 'utf8');
  const section = page.split(/^## /m).find((text) => text.startsWith('Limits'));
  const stated = {};
  let group = {};
  for (const [, limit, name] of section.matchAll(/^\|[^|]+\|([^|]+)\|[^|]+\| `(\w+)` +\|$/gm)) {
    const [figure, unit] = limit.trim().split(' ');
    if (figure === '') group = stated[name] = {};
    else group[name] = Number(figure.replaceAll(',', '')) * (UNIT_BYTES[unit] ?? 1);
  }
  expect(stated).toEqual({ ...limits });
});
