import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { planVersions, planWithLastResort } from '../../../../gpu-worker/repository/rollout/plan.ts';
import {
  NO_DECISIONS,
  withCanary,
  withPromotion,
  withRollback,
} from '../../../../gpu-worker/repository/rollout/record.ts';
import { propertyRuns } from '../../../support/property.ts';

const VERSIONS = [4, 3, 2, 1];
const canaryFrom = (version) => ({ trial: { mode: 'canary', version } });

test.each([
  ['the highest', {}, NO_DECISIONS, [], 4, undefined, [4]],
  ['the one before a broken one', {}, NO_DECISIONS, [4], 3, undefined, [4, 3]],
  [
    'the two highest that work',
    { versions: { kind: 'latest', count: 2 } },
    NO_DECISIONS,
    [3],
    4,
    undefined,
    [4, 3, 2],
  ],
  [
    'only those listed',
    { versions: { kind: 'specific', versions: [1, 3, 9] } },
    NO_DECISIONS,
    [],
    3,
    undefined,
    [3, 1],
  ],
  ['labelled ones too', { labels: { old: 1, gone: 9 } }, NO_DECISIONS, [], 4, undefined, [4, 1]],
  [
    'a rolled-back one by number only',
    { versions: { kind: 'all' } },
    withRollback(NO_DECISIONS, 4, 'x'),
    [],
    3,
    undefined,
    VERSIONS,
  ],
  ['a promoted one', {}, withPromotion(NO_DECISIONS, 2, VERSIONS), [], 2, undefined, [2]],
  [
    'one that arrived after a promotion',
    {},
    withPromotion(NO_DECISIONS, 2, [3, 2, 1]),
    [],
    4,
    undefined,
    [4],
  ],
  ['the newest on trial', canaryFrom(3), NO_DECISIONS, [], 2, 4, [4, 2]],
  [
    'the next on trial after a promotion',
    canaryFrom(3),
    withPromotion(NO_DECISIONS, 3, [3, 2, 1]),
    [],
    3,
    4,
    [4, 3],
  ],
  [
    'no trial once the newest is promoted',
    canaryFrom(3),
    withPromotion(NO_DECISIONS, 4, VERSIONS),
    [],
    4,
    undefined,
    [4],
  ],
  ['the lowest as stable when all are on trial', canaryFrom(0), NO_DECISIONS, [], 1, 4, [4, 1]],
])('serves %s', (_, config, record, broken, stable, candidate, wanted) => {
  const plan = planVersions(VERSIONS, config, record, (version) => !broken.includes(version));
  expect(plan).toEqual({ stable, candidate, wanted: new Set(wanted) });
});

test('after any history of decisions, the version promoted last is the stable one', () => {
  const decision = fc.tuple(fc.boolean(), fc.constantFrom(...VERSIONS));
  const property = fc.property(
    fc.array(decision),
    fc.constantFrom(...VERSIONS),
    fc.nat(5),
    (history, last, from) => {
      const before = history.reduce(
        (record, [up, version]) =>
          up ? withPromotion(record, version, VERSIONS) : withRollback(record, version, 'x'),
        NO_DECISIONS,
      );
      expect(planVersions(VERSIONS, canaryFrom(from), before).stable).toBeDefined();
      expect(planVersions(VERSIONS, canaryFrom(from), withPromotion(before, last, VERSIONS)).stable).toBe(
        last,
      );
    },
  );
  fc.assert(property, propertyRuns(100));
});

test.each([
  ['is tried beside the version before', [3, 2, 1], [], 2, 3],
  ['stays one while a later version cannot load', [4, 3, 2], [4], 2, 3],
  ['gives way to a later version', [4, 3, 2], [], 4, undefined],
  ['does not stand in for a broken stable version', [3, 2], [2], undefined, 3],
])('a version that was pushed as a canary %s', (_, versions, broken, stable, candidate) => {
  const record = withCanary(NO_DECISIONS, 3, 10);
  const plan = planVersions(versions, {}, record, (version) => !broken.includes(version));
  expect([plan.stable, plan.candidate]).toEqual([stable, candidate]);
});

test('a canary that another replaces never becomes the stable version', () => {
  const plan = planVersions([3, 2, 1], {}, withCanary(withCanary(NO_DECISIONS, 2, 10), 3, 10));
  expect([plan.stable, plan.candidate]).toEqual([1, 3]);
});

const pushed = withCanary(NO_DECISIONS, 2, 10);
test.each([
  ['a version that was rolled back', {}, withRollback(NO_DECISIONS, 2, 'x'), 2],
  ['one that was promoted before that', {}, withRollback(withPromotion(pushed, 2, [2, 1]), 2, 'x'), 2],
  ['no canary that was pushed', {}, pushed, undefined],
  ['no canary that the settings name', canaryFrom(2), NO_DECISIONS, undefined],
  ['no shadow', { trial: { mode: 'shadow', version: 2 } }, NO_DECISIONS, undefined],
  ['no canary that failed its trial', {}, withRollback(pushed, 2, 'x'), undefined],
])('the last resort for a broken stable version is %s', (_, config, record, stable) => {
  expect(planWithLastResort([2, 1], config, record, (version) => version !== 1).stable).toBe(stable);
});
