import { expect, test } from '@jest/globals';
import { afterInterruption, needsOf, whyTooLarge, whyTooSlow } from '../../../../gpu-worker/app/lane/fit.ts';

test('an environment that versions share is counted once, packed and unpacked', () => {
  const environment = { id: 'a', packedBytes: 100, unpackedBytes: 400 };
  const version = { memoryBytes: 7, fileBytes: 10 };
  expect(needsOf([{ ...version, environment }, { ...version, environment }, version])).toEqual({
    memoryBytes: 21,
    diskBytes: 530,
    fetchBytes: 130,
  });
});

test.each([
  ['memoryBytes', 5e9, 'of memory'],
  ['diskBytes', 10e9, 'of disk'],
  ['fetchBytes', 30 * 78e6, '31 s to fetch'],
])('%s may be %d, and no more', (field, most, words) => {
  const room = { memoryBytes: 5e9, diskBytes: 10e9 };
  const needing = (bytes) => ({ memoryBytes: 0, diskBytes: 0, fetchBytes: 0, [field]: bytes });
  expect(whyTooLarge(needing(most), room)).toBeUndefined();
  expect(whyTooLarge(needing(most + 1), room).reason).toContain(words);
});

test('an example may take ten seconds', () => {
  expect([whyTooSlow(10_000), whyTooSlow(10_001).kind]).toEqual([undefined, 'too-slow']);
});

test('from the second interruption in a row, each doubles the time for which a model is left to the fleet', () => {
  const crash = { kind: 'fails-here', reason: 'It crashed.' };
  const hours = [0, 1, 2, 3].map(
    (before) => afterInterruption(before, crash, 0).unfit?.recheckAt / 3_600_000,
  );
  expect(hours).toEqual([Number.NaN, 1, 2, 4]);
});
