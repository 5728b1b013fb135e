import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MessageChannel } from 'node:worker_threads';
import { expect, test } from '@jest/globals';
import { acquireRemote, serveLeases } from '../../../../gpu-worker/fleet/jobs/thread/remote-servable.ts';
import { Rpc, threadChannel } from '../../../../gpu-worker/platform/rpc.ts';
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

const signature = { name: 's' };

/** Both ends of a lease on a servable with this `infer`, joined by a port. */
async function remoteLease(infer) {
  const { port1: port, port2 } = new MessageChannel();
  const servable = { config: {}, signatures: new Map([['s', signature]]), infer };
  const held = { servable, releases: 0, release: () => held.releases++ };
  new Rpc(
    threadChannel(port2),
    serveLeases(async () => held, once(port2, 'close')),
  );
  const job = new AbortController();
  return { lease: await acquireRemote(new Rpc(threadChannel(port)), {}, job.signal), held, port, job };
}

test.each([
  ['its thread ends', ({ port }) => port.close(), 1],
  ['it is released', ({ lease }) => lease.release(), 1],
  ['its job is interrupted', ({ job }) => job.abort(), 0],
])("a lease's waiting calls are dropped when %s", async (_, end, releases) => {
  const calls = [];
  const remote = await remoteLease((call) => new Promise(() => calls.push(call)));
  remote.lease.servable.infer({ signature, inputs: new Map() }).catch(() => {});
  const call = await eventually(() => calls[0]);
  expect([call.priority, call.signal.aborted, remote.held.releases]).toEqual(['background', false, 0]);
  end(remote);
  await eventually(() => call.signal.aborted && remote.held.releases === releases);
  remote.port.close();
});

test('a call on the job thread is told which of its rows were truncated, before its answer', async () => {
  const { lease, port } = await remoteLease(async ({ onTruncated }) => {
    onTruncated([1]);
    onTruncated([4, 5]);
    return new Map();
  });
  const told = [];
  await lease.servable.infer({ signature, inputs: new Map(), onTruncated: (rows) => told.push(...rows) });
  port.close();
  expect(told).toEqual([1, 4, 5]);
});
