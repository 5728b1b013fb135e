import { expect, test } from '@jest/globals';
import { blame, CLEAN_RECORD } from '../../../gpu-worker/app/supervisor.ts';

const HOUR = 3600_000;
const after = (...crashes) =>
  crashes.reduce((record, [running, at = 0]) => blame(record, { running }, at), CLEAN_RECORD);

test('models that ran together become suspects, and none is blamed', () => {
  const together = [['a/1', 'b/1']];
  expect(after(together, together, together)).toEqual({
    strikes: {},
    suspects: ['a/1', 'b/1'],
    setAside: {},
  });
});

test('three crashes alone set a version aside, and clear the other suspects', () => {
  const record = after([['a/1', 'b/1']], [['a/1']], [['a/1']], [['a/1']]);
  expect([Object.keys(record.setAside), record.suspects]).toEqual([['a/1'], []]);
});

test('crashes days apart do not add up', () => {
  expect(after([['a/1'], 0], [['a/1'], 24 * HOUR], [['a/1'], 48 * HOUR]).setAside).toEqual({});
});

test.each([
  ['crashed', [false, false, false]],
  ['hung', [true, true, true]],
  ['crashed or hung', [false, false, true]],
  ['crashed or hung', [true, true, false]],
])('a version that %s is set aside for that reason', (how, hangs) => {
  const record = hangs.reduce((before, hung) => blame(before, { running: ['a/1'], hung }, 0), CLEAN_RECORD);
  expect(record.setAside['a/1']).toContain(`It ${how} the runtime 3 times.`);
});
