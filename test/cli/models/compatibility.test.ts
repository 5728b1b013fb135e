import { expect, test } from '@jest/globals';
import { breakingChanges } from '../../../cli/models/compatibility.ts';

const tensor = (name, shape = [-1, 3], more = {}) => ({ name, dtype: 'float32', shape, ...more });
const signature = (changes = {}) => ({
  name: 'main',
  inputs: [tensor('x')],
  outputs: [tensor('y')],
  ...changes,
});
const model = (changes = {}, ...others) => {
  const first = signature(changes);
  return { defaultSignature: first.name, signatures: [first, ...others] };
};
const age = { name: 'age', dtype: 'float32', length: 1, required: false };

test.each([
  ['nothing changes', model(), model()],
  ['the default signature has a new name', model(), model({ name: 'score' })],
  ['a signature is added', model(), model({}, signature({ name: 'more' }))],
  ['an input takes more shapes', model(), model({ inputs: [tensor('x', [-1, -1])] })],
  [
    'an optional input is added',
    model(),
    model({ inputs: [tensor('x'), tensor('k', [], { optional: true })] }),
  ],
  ['an output of any length gets a fixed one', model({ outputs: [tensor('y', [-1, -1])] }), model()],
  ['an optional feature is added', model({ features: [] }), model({ features: [age] })],
])('no caller breaks when %s', (_, old, next) => {
  expect(breakingChanges(old, next)).toEqual([]);
});

test.each(
  [
    [
      model(),
      model({ inputs: [tensor('x', [-1, 4])] }),
      'input "x" was float32 [-1,3], and is now float32 [-1,4]',
    ],
    [
      model(),
      model({ inputs: [tensor('x', [1, 3])] }),
      'input "x" was float32 [-1,3], and is now float32 [1,3]',
    ],
    [model(), model({ inputs: [tensor('x', [-1, 3], { dtype: 'int64' })] }), 'is now int64'],
    [model(), model({ inputs: [tensor('x'), tensor('k')] }), 'input "k" is new and required'],
    [model({ inputs: [tensor('x', [-1, 3], { optional: true })] }), model(), 'input "x" is now required'],
    [model(), model({ outputs: [tensor('z')] }), 'output "y" is gone'],
    [model(), model({ outputs: [tensor('y', [-1, 3, 1])] }), 'output "y" was float32 [-1,3]'],
    [model(), model({ outputs: [tensor('y'), tensor('z')] }), 'is now an object with "y", "z"'],
    [model({}, signature({ name: 'more' })), model(), 'signature "more" is gone'],
    [model(), { signatures: [signature()] }, 'calls that name no signature'],
    [model({ takes: 'image' }), model(), 'no longer takes raw image'],
    [model({ features: [age] }), model({ features: [{ ...age, required: true }] }), '"age" is now required'],
    [model({ features: [age] }), model({ features: [{ ...age, dtype: 'int64' }] }), 'another type or length'],
  ].map(([old, next, text]) => [text, old, next]),
)('a break is reported as: %s', (text, old, next) => {
  expect(breakingChanges(old, next)).toEqual([expect.stringContaining(text)]);
});
