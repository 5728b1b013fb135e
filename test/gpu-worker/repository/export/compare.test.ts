import { expect, test } from '@jest/globals';
import { compareAnswers } from '../../../../gpu-worker/repository/export/compare.ts';

const compare = (expected, actual) => compareAnswers(expected, actual, 0.01);
const box = (score, label, xmax) => ({ score, label, box: { xmin: 0, ymin: 0, xmax, ymax: 100 } });

test('numbers are as far apart as their furthest pair', () => {
  expect(compare({ embedding: [0.5, 0.25] }, { embedding: [0.625, 0.75] })).toEqual({ distance: 0.5 });
});

test.each([
  ['a NaN', { embedding: [0.5] }, { embedding: [NaN] }, 'embedding[0] is NaN, and should be 0.5'],
  ['another length', { embedding: [0.5] }, { embedding: [0.5, 0] }, 'the length of embedding is 2'],
  ['a missing output', { score: [0.5] }, {}, 'score is missing'],
  ['an offset', { entities: [{ end: 4 }] }, { entities: [{ end: 5 }] }, 'entities[0].end is 5'],
  ['a word', { entities: [{ word: 'Ada' }] }, { entities: [{ word: 'ada' }] }, 'entities[0].word is "ada"'],
  [
    'a class',
    { classes: ['a', 'b'], scores: [0.9, 0.1] },
    { classes: ['b', 'a'], scores: [0.9, 0.1] },
    'the best class is "b"',
  ],
  ["a box's label", { boxes: [box(0.9, 'cat', 100)] }, { boxes: [box(0.9, 'dog', 100)] }, 'a box is'],
  ['a box that has moved', { boxes: [box(0.9, 'cat', 100)] }, { boxes: [box(0.9, 'cat', 80)] }, 'a box is'],
  [
    'the best of unlikely boxes',
    { boxes: [box(0.01, 'cat', 100)] },
    { boxes: [box(0.01, 'cat', 80)] },
    'a box is',
  ],
])('%s is a change, whatever the tolerance', (_, expected, actual, change) => {
  expect(compare(expected, actual).change).toContain(change);
});

test('classes that are nearly tied may change places', () => {
  const expected = { classes: ['a', 'b'], scores: [0.501, 0.499] };
  expect(compare(expected, { classes: ['b', 'a'], scores: [0.502, 0.498] })).toEqual({
    distance: expect.closeTo(0.003, 6),
  });
});

test('a box may be a pixel off, and an unlikely one anywhere', () => {
  const expected = { boxes: [box(0.9, 'cat', 10), box(0.01, 'cat', 100)] };
  expect(compare(expected, { boxes: [box(0.9, 'cat', 11), box(0.01, 'dog', 20)] })).toEqual({ distance: 0 });
});
