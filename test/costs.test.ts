import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import {
  breakEvenLoad,
  LANE_DOLLARS_A_CALL,
  laneDollarsAnHour,
  workerDollarsAnHour,
} from '../contracts/aws/prices.ts';
import { packagePath } from '../contracts/installation.ts';

const page = readFileSync(packagePath('docs/costs.md'), 'utf8');
const HOURS = 730;
const GB_SECOND = 0.0000166667;
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The rows of a section's first table: the first cell, and the figures among the others. */
function rowsOf(heading) {
  const [table] = page.split(`\n## ${heading}\n`)[1].match(/(^\|.*\n)+/m);
  return table
    .replaceAll('*', '')
    .trim()
    .split('\n')
    .slice(2)
    .map((line) => line.split('|').map((cell) => cell.trim()))
    .map(([, title, ...cells]) => ({
      title,
      figures: cells.filter((cell) => /^[\d.]+$/.test(cell)).map(Number),
    }));
}

const figuresOf = (heading, start) => rowsOf(heading).find(({ title }) => title.startsWith(start)).figures;
const [asleep] = figuresOf('Asleep', 'Total');
const [awake] = figuresOf('Awake', 'Total');
const [forwarded] = figuresOf('Requests', 'A forwarded request');
const [onLane] = figuresOf('Requests', 'A request on the lane');

test.each(['Asleep', 'Awake'])('the rows of "%s" add up to its total', (heading) => {
  const figures = rowsOf(heading).flatMap((row) => row.figures);
  expect(sum(figures.slice(0, -1))).toBeCloseTo(figures.at(-1), 4);
});

test("a million requests cost what Lambda's prices say", () => {
  const gateway = (seconds) => 3.5 + 0.2 + seconds * GB_SECOND * 1e6 + 0.4;
  expect(forwarded).toBeCloseTo(gateway(0.05), 1);
  expect(onLane).toBeCloseTo(gateway(0.1) + 0.2 + (3008 / 1024) * 0.1 * GB_SECOND * 1e6 + 0.65, 1);
});

test('the policy has the prices that the page states', () => {
  expect(workerDollarsAnHour('g4dn.xlarge')).toBeCloseTo(awake, 4);
  expect(LANE_DOLLARS_A_CALL * 1e6).toBeCloseTo(0.2 + figuresOf('Requests', 'Its log')[0], 4);
  expect(page).toContain(`costs $${laneDollarsAnHour(3008).toFixed(3)} an hour`);
  const load = breakEvenLoad({ memoryMb: 3008, instanceType: 'g4dn.xlarge' });
  expect(page).toContain(`as much as ${load.toFixed(1)} requests in flight`);
});

test.each([
  [1000, 0, 10],
  [100_000, 1, 10],
  [10_000_000, 2, 20],
])('a month of %i requests follows from the other tables', (requests, column, series) => {
  const millions = requests / 1e6;
  const listings = Math.min(requests, (3 * HOURS * 3600) / 15);
  const parts = [asleep, millions * onLane, listings * 5e-6 + ((requests * 0.1) / 6) * 5.4e-6, series * 0.3];
  const expected = [...parts, sum(parts), asleep + HOURS * awake + millions * forwarded, HOURS * 0.736];
  const stated = rowsOf('A month, compared').map(({ figures }) => figures[column]);
  expect(stated).toEqual(expected.map((dollars) => expect.closeTo(dollars, 1.7)));
});
