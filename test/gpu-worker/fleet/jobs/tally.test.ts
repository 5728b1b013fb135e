import { expect, test } from '@jest/globals';
import { addTallies, EMPTY_TALLY, endingOf } from '../../../../gpu-worker/fleet/jobs/tally.ts';

const read = (bytes, records, failed = 0) => ({ ...EMPTY_TALLY, files: 1, bytes, records, failed });
const unreadable = (bytes) => ({ ...read(bytes, 0), unreadableFiles: 1, unreadableBytes: bytes });

test.each([
  ['7 records of 100', [read(500, 100, 7)], 7],
  ['one record of a million', [read(5e6, 1e6, 1)], 0.0001],
  ['three empty files of four', [read(5e6, 1e6), unreadable(0), unreadable(0), unreadable(0)], 75],
  ['the one large file of four', [read(10, 1), read(10, 1), read(10, 1), unreadable(970)], 97],
  ['half of the files, and half of the records of the rest', [read(100, 10, 5), unreadable(100)], 75],
])('a job that loses %s has lost just that share', (_, files, percent) => {
  const end = (maxFailedPercent) =>
    endingOf(files.reduce(addTallies), {}, { folder: true, maxFailedPercent });
  expect(end(percent).state).toBe('succeeded');
  expect(end(percent * 0.999)).toMatchObject({
    state: 'failed',
    reason: expect.stringContaining(`That is ${percent}% of the data`),
  });
});

test('a limit of 0 lets a job with no failure succeed, even one with no records', () => {
  for (const tally of [read(10, 3), read(0, 0)])
    expect(endingOf(tally, {}, { maxFailedPercent: 0 }).state).toBe('succeeded');
});
