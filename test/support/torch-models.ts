import { expect } from '@jest/globals';
import { fixtures } from './python.ts';
import { torchPython } from './torch-python.ts';

/** The folder of the models that `test/fixtures/torch-models.py` makes. */
export async function torchModels() {
  return fixtures('torch-models', await torchPython());
}

/** Like `toEqual`, with each number within 1e-5. */
export function expectSame(actual, expected) {
  const loosen = (value) => {
    // `closeTo` allows half of the given power of ten.
    if (typeof value === 'number') return expect.closeTo(value, -Math.log10(2e-5));
    if (typeof value !== 'object') return value;
    if (Array.isArray(value)) return value.map(loosen);
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, loosen(item)]));
  };
  expect(actual).toEqual(loosen(expected));
}
