import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MessageChannel } from 'node:worker_threads';
import { expect, test } from '@jest/globals';
import { borrowModel } from '../../../../gpu-worker/fleet/jobs/thread/borrow-model.ts';
import { lendModel } from '../../../../gpu-worker/fleet/jobs/thread/lend-model.ts';
import { packTensors } from '../../../../gpu-worker/tensor/pack.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { dropFolder, jsonLines, upTo } from '../../../support/jobs.ts';
import { fixtures } from '../../../support/python.ts';
import { eventually, scratchFolder } from '../../../support/tensorlane.ts';

// Every Node thread loads this first. In the job thread, it does what the file beside it says, once.
const scratch = scratchFolder();
const order = join(scratch, 'order');
writeFileSync(
  join(scratch, 'saboteur.cjs'),
  `const fs = require('node:fs');
  if (require('node:worker_threads').workerData?.wiring) setInterval(() => {
    const deed = fs.readFileSync(${JSON.stringify(order)}, 'utf8');
    if (deed !== 'block' && deed !== 'throw') return;
    fs.writeFileSync(${JSON.stringify(order)}, 'obeyed');
    if (deed === 'throw') throw new Error('a fault in a reader');
    while (fs.readFileSync(${JSON.stringify(order)}, 'utf8') === 'obeyed');
  }, 20);`,
);
writeFileSync(order, '');

const repository = configuredModels({
  pixels: [join(fixtures('batch-files'), 'pixels'), ''],
  half: [join(fixtures('small-models'), 'half'), ''],
});
const dev = await startDev(['--models', repository], {
  env: { NODE_OPTIONS: `--require ${join(scratch, 'saboteur.cjs')}` },
});
const folder = dropFolder(dev.bucket);
const live = async () => (await dev.call('/v1/models/half:predict', { instances: [2] })).json;

test('live calls are answered while the job thread is stuck', async () => {
  writeFileSync(order, 'block');
  await eventually(() => readFileSync(order, 'utf8') === 'obeyed');
  expect(await live()).toEqual({ predictions: [3] });
  writeFileSync(order, '');
});

test('a job thread that fails is replaced, and costs the worker nothing else', async () => {
  const picture = readFileSync(join(fixtures('processing'), 'pictures/flag.png'));
  // The picture library is native, and must load again in the new thread.
  expect(await folder.run('pixels/before.png', picture)).toMatchObject({ counts: { succeeded: 1 } });
  writeFileSync(order, 'throw');
  await eventually(() => dev.log().includes('The thread for batch jobs failed: a fault in a reader'));
  expect(await live()).toEqual({ predictions: [3] });
  expect(await folder.run('pixels/after.png', picture)).toMatchObject({ counts: { succeeded: 1 } });
  expect(await folder.results('pixels/after.png')).toBe(
    (await folder.results('pixels/before.png')).replace('before', 'after'),
  );
  expect(await folder.run('half/after.jsonl', jsonLines(upTo(3)))).toMatchObject({ state: 'succeeded' });
  expect(dev.log()).not.toContain('The serving process');
});

test('a model is held, and its waiting calls are wanted, only while the other end of its port is open', async () => {
  const calls = [];
  const signatures = new Map([['s', { name: 's' }]]);
  const servable = { config: {}, signatures, infer: (call) => new Promise(() => calls.push(call)) };
  const { port1, port2 } = new MessageChannel();
  const lent = lendModel({ use: (_, work) => work(servable) }, {}, port2);
  await once(port1, 'message');
  port1.postMessage({ id: 1, signature: 's', inputs: packTensors(new Map()) });
  const call = await eventually(() => calls[0]);
  expect([call.priority, call.signal.aborted]).toEqual(['background', false]);
  port1.close();
  await lent;
  expect(call.signal.aborted).toBe(true);
});

test('a call on the job thread is told which of its rows were truncated, before its answer', async () => {
  const signature = { name: 's' };
  async function infer({ onTruncated }) {
    onTruncated([1]);
    onTruncated([4, 5]);
    return new Map();
  }
  const servable = { config: {}, signatures: new Map([['s', signature]]), infer };
  const servingThread = {
    postMessage: ({ job, port }) => lendModel({ use: (_, work) => work(servable) }, job, port),
  };
  const told = [];
  const call = { signature, inputs: new Map(), onTruncated: (rows) => told.push(...rows) };
  await borrowModel(servingThread, {}, (model) => model.infer(call), new AbortController().signal);
  expect(told).toEqual([1, 4, 5]);
});
