import { createHook } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, expect, test } from '@jest/globals';
import { createEngine } from '../../../gpu-worker/app/engine.ts';
import { NO_METRICS } from '../../../gpu-worker/platform/metrics.ts';
import { readReply } from '../../../gpu-worker/transport/http/exchange.ts';
import { recordingLog } from '../../support/loaded-models.ts';
import { lay } from '../../support/repository.ts';
import { eventually } from '../../support/tensorlane.ts';

const engines = [];
afterEach(() => Promise.all(engines.splice(0).map((engine) => engine.close())));

async function open(root, settings) {
  const engine = await createEngine(
    { repository: { roots: [root], models: [], ...settings } },
    { log: recordingLog(), metrics: NO_METRICS },
  );
  engines.push(engine);
  const predict = () =>
    engine.handle({
      id: 'test',
      method: 'POST',
      path: '/v1/models/m:predict',
      query: '',
      headers: {},
      body: Buffer.from('{"instances": [5]}'),
      signal: new AbortController().signal,
    });
  return { ...engine, predict };
}

/** The timers and sockets that `work` leaves behind, including those that would not keep a process alive. */
async function leftRunningBy(work) {
  const alive = new Map();
  const hook = createHook({
    init: (id, type) => /^(Timeout|TCP|PIPE|UDP|HTTP2)/.test(type) && alive.set(id, type),
    destroy: (id) => alive.delete(id),
  }).enable();
  try {
    await work();
    // Node reports the end of a resource on a later turn.
    for (let turn = 0; turn < 3; turn++) await nextTurn();
    return [...alive.values()];
  } finally {
    hook.disable();
  }
}

test.each([
  ['on-request', []],
  ['watch', expect.arrayContaining(['Timeout'])],
])('with discovery %s, an engine answers with no socket, and leaves running %j', async (discovery, left) => {
  const root = lay({ 'm/1/': 'plus1' });
  const answer = async () => {
    const { predict } = await open(root, { discovery });
    expect(JSON.parse(await readReply(await predict()))).toEqual({ predictions: [6] });
  };
  expect(await leftRunningBy(answer)).toEqual(left);
});

test('a reply holds its place in the queue until it has been sent', async () => {
  const { predict } = await open(
    lay({ 'm/1/': 'plus1', 'm/model.yaml': 'batching: { max_queued_calls: 1 }' }),
  );
  const unsent = await predict();
  expect([unsent.status, (await predict()).status]).toEqual([200, 429]);
  await readReply(unsent);
  const next = await predict();
  await readReply(next);
  expect(next.status).toBe(200);
});

test('a reply holds its version until it has been sent', async () => {
  const root = lay({ 'm/1/': 'plus1' });
  const { predict, repository } = await open(root);
  const stateOfFirst = () => repository.status('m').versions.find(({ version }) => version === 1).state;
  const unsent = await predict();
  lay({ 'm/2/': 'plus2' }, root);
  await repository.refresh();
  expect(JSON.parse(await readReply(await predict()))).toEqual({ predictions: [7] });
  expect(stateOfFirst()).toBe('unloading');
  await readReply(unsent);
  expect(await eventually(() => stateOfFirst() === 'unloaded')).toBe(true);
});
