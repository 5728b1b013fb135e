import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';
import { HostedModel } from '../../../../gpu-worker/backends/host/hosted-model.ts';
import { createLogger } from '../../../../gpu-worker/platform/log.ts';
import { openModel } from '../../../../gpu-worker/repository/open-model.ts';
import { chooseSignature } from '../../../../gpu-worker/servable/call.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { textModel } from '../../../support/text-models.ts';

const log = createLogger({ format: 'text', level: 'silent' });
const repository = configuredModels({
  short: textModel('echo', 'text: { max_length: 8 }'),
  bucketed: textModel('echo', 'text: { max_length: 100 }\nbatching: { buckets: true, max_batch_size: 2 }'),
});

/** Calls a model with texts of so many words. */
function infer(servable, wordCounts, call = {}) {
  const data = wordCounts.map((words) => Buffer.from('a '.repeat(words)));
  const inputs = new Map([['text', { dtype: 'string', shape: [data.length], data }]]);
  return servable.infer({ signature: chooseSignature(servable), inputs, ...call });
}

test('a caller is told once of the places in its call of the texts that were cut', async () => {
  const servable = await openModel(join(repository, 'short'), { log });
  const cut = [3, 700, 1024, 1499];
  const wordCounts = Array.from({ length: 1500 }, (_, at) => (cut.includes(at) ? 9 : 1 + (at % 8)));
  const onTruncated = jest.fn();
  await infer(servable, [8, 1], { onTruncated });
  await infer(servable, wordCounts, { onTruncated }).finally(() => servable.close());
  expect(onTruncated.mock.calls).toEqual([[cut]]);
});

test('with buckets, lengths are powers of two up to the limit, and calls meet no shape that the load did not', async () => {
  const run = jest.spyOn(HostedModel.prototype, 'run');
  const takeShapes = () =>
    run.mock.calls.splice(0).flatMap(([, inputs]) => inputs.get('input_ids')?.shape.join('x') ?? []);
  const servable = await openModel(join(repository, 'bucketed'), { log });
  const warmed = takeShapes();
  for (const wordCounts of [[1, 16], [17], [40, 64, 64], [65, 500]]) await infer(servable, wordCounts);
  await servable.close();
  const met = takeShapes();
  expect(new Set(met.map((shape) => Number(shape.split('x')[1])))).toEqual(new Set([16, 32, 64, 100]));
  expect(warmed).toEqual(expect.arrayContaining(met));
});
