/** JSON of this size is read and written on other threads. */
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { upTo } from '../../support/jobs.ts';
import { fixtures } from '../../support/python.ts';
import { serve } from '../../support/tensorlane.ts';

const server = await serve([join(fixtures('small-models'), 'half')]);
const ROWS = 60_000;

const PROTOCOLS = [
  ['/v1/models/half:predict', (instances) => ({ instances }), (json) => json.predictions],
  [
    '/v2/models/half/infer',
    (data) => ({ inputs: [{ name: 'x', datatype: 'FP32', shape: [ROWS], data }] }),
    (json) => json.outputs[0].data,
  ],
];

test.each(PROTOCOLS)(
  '%s gives callers who come together their own answers',
  async (path, bodyOf, answerIn) => {
    const inputs = upTo(4).map((caller) => upTo(ROWS).map((row) => row + caller * 100_000));
    const replies = await Promise.all(inputs.map((values) => server.call(path, bodyOf(values))));
    for (const [caller, { json }] of replies.entries())
      expect(answerIn(json).join()).toBe(inputs[caller].map((x) => x * 0.5 + 2).join());
  },
);

test.each(PROTOCOLS)('%s names a bad value, and its place', async (path, bodyOf) => {
  const { status, json } = await server.call(path, bodyOf(upTo(ROWS).with(ROWS - 1, 'seven')));
  expect([status, json.error]).toEqual([400, expect.stringMatching(/the string "seven"/)]);
  expect(json.error).toContain('59999');
});
