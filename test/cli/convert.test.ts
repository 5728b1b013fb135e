import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { modelPath, readWithPython } from '../support/datasets.ts';
import { parseLines } from '../support/jobs.ts';
import { scratchFolder, tensorlane } from '../support/tensorlane.ts';

const cwd = scratchFolder();
const convert = (input) =>
  tensorlane(['convert', modelPath('vector'), '-', '-o', 'requests', '--batch-size', '2'], { cwd, input });

test('records become requests that Python reads, and those become responses with float_val', async () => {
  const { code, stdout, stderr } = await convert('id,v0,v1,v2\na,1,2,3\nb,4,5,6\nc,x,0,0\nd,7,8,9\n');
  expect(parseLines(stdout)).toEqual([
    { record: 0, id: 'a', request: '0.pb', row: 0 },
    { record: 1, id: 'b', request: '0.pb', row: 1 },
    { record: 3, id: 'd', request: '3.pb', row: 0 },
  ]);
  expect([code, stderr]).toEqual([
    1,
    expect.stringMatching(/^\{"record":2,"line":4,"id":"c".*\n3 done, 1 failed\n$/),
  ]);
  expect(
    (await tensorlane(['predict', modelPath('vector'), 'requests', '-o', 'responses'], { cwd })).code,
  ).toBe(0);

  const [requests, responses] = readWithPython(
    `requests=${join(cwd, 'requests')}`,
    `responses=${join(cwd, 'responses')}`,
  );
  expect(requests.map(({ model, inputs }) => [...model, JSON.stringify(inputs)])).toEqual([
    ['vector', 'serving_default', '{"v":[[1,2,3],[4,5,6]]}'],
    ['vector', 'serving_default', '{"v":[[7,8,9]]}'],
  ]);
  expect(responses).toEqual([
    { model: ['vector', 1, 'serving_default'], outputs: { scores: [2, 4, 6, 8, 10, 12] } },
    { model: ['vector', 1, 'serving_default'], outputs: { scores: [14, 16, 18] } },
  ]);
  expect(await convert('[1,2,3]')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('already holds requests'),
  });
});
