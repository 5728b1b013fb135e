import { expect, jest, test } from '@jest/globals';

const waits = [];
jest.unstable_mockModule('node:timers/promises', () => ({
  setImmediate: async () => waits.push('turn'),
  setTimeout: async () => waits.push('rest'),
}));
const { giveWay, restForLiveCalls } = await import('../../../gpu-worker/datasets/pace.ts');

test('jobs share one wait, which is a rest only while live calls are coming', async () => {
  const clock = jest.spyOn(Date, 'now').mockReturnValue(10_000);
  for (const lastCallAt of [0, 9_995, 9_000]) {
    restForLiveCalls(() => lastCallAt);
    await Promise.all([giveWay(), giveWay(), giveWay()]);
  }
  clock.mockRestore();
  expect(waits).toEqual(['turn', 'rest', 'turn']);
});
