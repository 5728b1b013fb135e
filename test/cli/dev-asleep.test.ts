import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { TensorlaneClient } from '../../client/index.ts';
import { startDev } from '../support/dev.ts';
import { fixtures } from '../support/python.ts';
import { call, eventually, scratchFolder, startTensorlane, tensorlane } from '../support/tensorlane.ts';

const PREDICT = '/v1/models/half:predict';
const model = (name) => join(fixtures('small-models'), name);
const dataDir = scratchFolder();
const wakes = (dev) => dev.log().match(/Waking the worker/g)?.length ?? 0;

const first = await startDev(['--asleep', '--no-cpu-lane', '--models', model('half')], { dataDir });

describe('with the worker asleep', () => {
  test('200 requests and a dropped file start one worker, and all get their right answers', async () => {
    const queued = [];
    const client = new TensorlaneClient({ url: first.url, onQueued: (id) => queued.push(id) });
    const numbers = Array.from({ length: 200 }, (_, index) => index);
    expect((await first.call('/v1/fleet')).json).toEqual({ workers: 0, models: ['half'], loaded: [] });

    const [answers] = await Promise.all([
      Promise.all(numbers.map((x) => client.predict('half', [x]))),
      first.bucket.put('batch/in/half/a.jsonl', '{"x":2}\n'),
    ]);
    expect(answers).toEqual(numbers.map((x) => [x / 2 + 2]));
    expect(await eventually(() => first.bucket.getJson('batch/out/half/a.jsonl.out'))).toEqual({
      record: 0,
      prediction: 3,
    });
    expect([wakes(first), queued.length > 0]).toEqual([1, true]);
  });
});

describe('after a restart on the same folder', () => {
  const DESCRIBING = [
    '/v1/models/half',
    '/v1/models/half/metadata',
    '/v2/models/half',
    '/v2/models/half/config',
  ];
  const describeAll = (dev) => Promise.all(DESCRIBING.map(async (path) => (await dev.call(path)).text));
  let dev = first;
  async function restart() {
    expect(await dev.stop()).toBe(0);
    dev = await startDev(['--asleep', '--no-cpu-lane'], { dataDir });
  }

  test('health, status and metadata are answered as the worker answered them, and wake nothing', async () => {
    await eventually(() => dev.bucket.head('state/docs/half.json'));
    const awake = await describeAll(dev);
    await restart();
    expect(await describeAll(dev)).toEqual(awake);
    expect(awake[0]).toContain('AVAILABLE');
    for (const path of ['/v2/health/ready', '/v2/models/half/ready', '/openapi.json'])
      expect([path, (await dev.call(path)).status]).toEqual([path, 200]);
    expect(wakes(dev)).toBe(0);
  });

  test('an uploaded model wakes the worker, and is described', async () => {
    await dev.upload(model('add'), 'models/add');
    const { json } = await eventually(async () => {
      const reply = await dev.call('/v2/models/add');
      return reply.status === 200 && reply;
    });
    expect([json.inputs.map(({ name }) => name).sort(), wakes(dev)]).toEqual([['a', 'b'], 1]);
  });

  test('a plain caller gets a 503 at once, while the proxy and "wake" wait for the worker', async () => {
    await restart();
    const proxy = await startTensorlane(['proxy', '--port', '0'], /Ready: (\S+) leads/, { env: dev.env });
    const answering = call(proxy.match[1] + PREDICT, { instances: [2] });
    const refused = await dev.call(PREDICT, { instances: [2] });
    const woken = tensorlane(['wake'], { env: dev.env });
    const answered = await answering;
    expect([refused.status, refused.headers.get('retry-after'), refused.json.error]).toEqual([
      503,
      '30',
      expect.stringMatching(/waking.*Prefer: respond-async/),
    ]);
    expect([answered.status, answered.text]).toEqual([200, '{"predictions":[3.0]}']);
    expect(await woken).toMatchObject({ code: 0, stdout: '1 worker is up.\n' });
  });

  test('a request for a model that cannot load ends in the reason', async () => {
    await dev.bucket.put('models/broken/1/saved_model.pb', 'not a model');
    const call = new TensorlaneClient({ url: dev.url, waitSeconds: 0 }).predict('broken', [1]);
    await expect(call).rejects.toMatchObject({
      status: 503,
      message: expect.stringContaining('saved_model.pb'),
    });
  });

  test('a model that is deleted is no longer known or described', async () => {
    await eventually(() => dev.bucket.head('state/descriptions/broken.json'));
    await dev.bucket.delete('models/broken/1/saved_model.pb');
    await eventually(async () => (await dev.bucket.head('state/descriptions/broken.json')) === undefined);
    await eventually(async () => (await dev.call('/v1/models/broken')).status === 404);
  });

  test('a request that got its 202 just before dev was killed still gets its result', async () => {
    await restart();
    const { id } = (await dev.call(PREDICT, { instances: [6] }, { prefer: 'respond-async' })).json;
    dev.child.kill('SIGKILL');
    // Its output closes only when the worker, which shares it, has also ended.
    await dev.exited;
    dev = await startDev(['--asleep', '--no-cpu-lane'], { dataDir });
    await eventually(async () => (await dev.call(`/v1/requests/${id}`)).text === '{"predictions":[5.0]}');
  });
});
