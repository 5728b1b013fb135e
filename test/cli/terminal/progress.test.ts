import { expect, test } from '@jest/globals';
import { formatDuration } from '../../../cli/terminal/output.ts';
import { startProgress } from '../../../cli/terminal/progress.ts';
import { formatBytes } from '../../../contracts/errors.ts';

function watch(terminal) {
  const written = [];
  const clock = { ms: 0 };
  const bar = startProgress('Job', { ...terminal, write: (text) => written.push(text) }, () => clock.ms);
  return { written, clock, bar };
}

test('time left comes from the pace since the first update, and not from what was done before', () => {
  const { written, clock, bar } = watch({ isTTY: true });
  bar.update(40, 100);
  clock.ms = 13_000;
  bar.update(50, 100);
  expect(written.at(-1)).toBe(`\r\x1b[KJob  ${'█'.repeat(12)}${'░'.repeat(12)}  50%  1m 05s left`);
});

test('a log gets each new phase, few other lines, and no control characters', () => {
  const { written, clock, bar } = watch({});
  bar.update(0, 0, 'waiting\x1b[2J');
  bar.update(0, 0, 'splitting');
  for (; clock.ms < 15_000; clock.ms += 100) bar.update(clock.ms, 20_000);
  bar.finish();
  expect(written).toEqual(['Job  waiting\\x1b[2J\n', 'Job  splitting\n', 'Job  50%  10s left\n']);
});

test('sizes and times are short', () => {
  expect([0, 999, 1500, 2.5e9].map(formatBytes)).toEqual(['0 B', '999 B', '1.5 kB', '2.5 GB']);
  expect([1, 59_001, 7_800_000].map(formatDuration)).toEqual(['1s', '1m 00s', '2h 10m']);
});
