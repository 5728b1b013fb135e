/** `dev --asleep` with its CPU lane, as a plain client and `push` see it. Each test goes on from the one before it. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { startDev } from '../support/dev.ts';
import { lay } from '../support/repository.ts';
import { scratchFolder, tensorlane } from '../support/tensorlane.ts';

let dev = await startDev(['--asleep', '--idle-seconds', '5', '--models', lay({ 'm/1/': 'plus1' })]);
const count = (words) => dev.log().split(words).length - 1;
const run = (...args) => tensorlane(args, { env: dev.env });

/** One request with no retry: which side answered, and what it added. */
async function ask(x = 0) {
  const { status, headers, text } = await dev.call('/v1/models/m:predict', { instances: [x] });
  if (status !== 200) throw new Error(`${status} ${text}\n${dev.log().slice(-3000)}`);
  return { by: headers.get('x-served-by'), added: JSON.parse(text).predictions[0] - x };
}

test('the first call is answered by the lane, and the model is described', async () => {
  expect(await ask()).toEqual({ by: 'cpu-lane', added: 1 });
  expect((await dev.call('/v2/models/m')).json.inputs[0].name).toBe('x');
});

test('push and rollback get their verdicts from the lane', async () => {
  const pushed = await run('push', join(lay({ 'next/': 'plus2' }), 'next'), '--name', 'm');
  expect([pushed.stdout, await ask()]).toEqual(['m version 2 is serving.\n', { by: 'cpu-lane', added: 2 }]);

  const broken = scratchFolder();
  writeFileSync(join(broken, 'saved_model.pb'), 'not a model');
  expect(await run('push', broken, '--name', 'm', '--no-check')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/cannot serve m version 3.*saved_model\.pb/),
  });
  expect((await ask()).added).toBe(2);

  expect((await run('promote', 'm', '1')).code).toBe(0);
  expect([await ask(), count('Waking the worker')]).toEqual([{ by: 'cpu-lane', added: 1 }, 0]);
});

test('a load that rises from nothing, wakes the worker, and falls until it sleeps, fails no request', async () => {
  const sides = [];
  let requests = 0;
  async function request() {
    const { by, added } = await ask(requests++ % 1000);
    expect(added).toBe(1);
    if (!sides.includes(by)) sides.push(by);
    return by;
  }
  await Promise.all(
    Array.from({ length: 12 }, async (_, client) => {
      await sleep(client * 100);
      while (!sides.includes('fleet') && requests < 50_000) await request();
    }),
  );
  for (let pauseMs = 10; count('The worker is asleep') === 0 && pauseMs < 10_000; pauseMs *= 1.05) {
    await request();
    await sleep(pauseMs);
  }
  expect([...sides, await request()]).toEqual(['cpu-lane', 'fleet', 'cpu-lane']);
  expect([count('Waking the worker'), count('The worker is asleep')]).toEqual([1, 1]);
}, 400_000);

test('a version that is marked for a GPU wakes the worker, which gives the verdict', async () => {
  // On a busy machine, a worker may need more than five seconds to load a model.
  await dev.stop();
  dev = await startDev(['--asleep', '--idle-seconds', '600'], { dataDir: dev.dataDir });
  const folder = join(lay({ 'next/': 'plus3', 'next/model.yaml': 'device: gpu' }), 'next');
  expect((await run('push', folder, '--name', 'm')).stdout).toBe('m version 4 is serving.\n');
  expect(count('Waking the worker')).toBe(1);
  expect(dev.log()).toContain('device: gpu');
});

test('the flags of a sleeping worker are refused without --asleep', async () => {
  expect(await run('dev', '--no-cpu-lane')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('need --asleep'),
  });
});
