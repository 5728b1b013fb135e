import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { repositoryOf } from '../../support/models.ts';
import { fixtures } from '../../support/python.ts';
import { eventually, serve, tensorlane } from '../../support/tensorlane.ts';

const small = (name) => join(fixtures('small-models'), name);
const repository = repositoryOf({
  half: small('half'),
  slow: small('slow'),
  crash: join(fixtures('tf-serving'), 'crash'),
});

const starts = (server) => server.log().match(/Ready:/g).length;
const isRunning = async (server, model) =>
  (await server.call(`/v2/models/${model}/stats`)).json.model_stats[0].inference_stats.queue.count > 0;

test('on SIGTERM the worker stops being ready, finishes its request and exits with 0', async () => {
  const server = await serve([repository]);
  const answer = server.call('/v1/models/slow:predict', { instances: [2] });
  await eventually(() => isRunning(server, 'slow'));

  const exited = server.stop();
  await eventually(() => server.log().includes('Stopping'));
  expect(await server.call('/v2/health/ready').catch(() => ({}))).not.toMatchObject({ status: 200 });
  expect((await answer).json).toEqual({ predictions: [2] });
  expect(await exited).toBe(0);
});

(process.platform === 'linux' ? test : test.skip)(
  'no thread that runs models may interrupt the event loop',
  async () => {
    const { child } = await serve([repository]);
    const pid = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8').trim();
    // The 41st field of `stat`. 0 is SCHED_OTHER and 3 is SCHED_BATCH.
    const policyOf = (thread) =>
      readFileSync(`/proc/${pid}/task/${thread}/stat`, 'utf8').split(') ')[1].split(' ')[38];
    expect(policyOf(pid)).toBe('0');
    expect(
      readdirSync(`/proc/${pid}/task`).filter((thread) => policyOf(thread) === '3').length,
    ).toBeGreaterThan(16);
  },
);

test('work that outlasts the drain time is cut off, and the exit code says so', async () => {
  const server = await serve([repository, '--drain-seconds', '1']);
  const answer = server.call('/v1/models/slow:predict', { instances: [60] }).catch(() => 'cut off');
  await eventually(() => isRunning(server, 'slow'));
  expect([await server.stop(), await answer]).toEqual([1, 'cut off']);
});

test.each([
  ['crashed', 'crash', -1e7],
  ['hung', 'slow', 60],
])(
  'a model that %s three times is set aside, and the others come back on the same port',
  async (how, model, input) => {
    const server = await serve([repository, '--hang-seconds', how === 'hung' ? '1' : '900']);
    for (let strike = 1; strike <= 3; strike++) {
      await expect(server.call(`/v1/models/${model}:predict`, { instances: [input] })).rejects.toThrow();
      await eventually(() => starts(server) === strike + 1);
    }

    const refusal = await server.call(`/v1/models/${model}:predict`, { instances: [0] });
    expect([refusal.status, refusal.json.error]).toEqual([
      503,
      expect.stringContaining(`${how} the runtime 3 times`),
    ]);
    expect((await server.call('/v1/models/half:predict', { instances: [2] })).json).toEqual({
      predictions: [3],
    });
  },
);

test('a slow model blocks neither the probes nor another model', async () => {
  const server = await serve([repository, '--drain-seconds', '0']);
  let answered = false;
  for (let call = 0; call < 6; call++) {
    void server.call('/v1/models/slow:predict', { instances: [100] }).then(
      () => (answered = true),
      () => {},
    );
  }
  await eventually(() => isRunning(server, 'slow'));
  expect((await server.call('/v2/health/ready')).status).toBe(200);
  expect((await server.call('/v1/models/half:predict', { instances: [2] })).json).toEqual({
    predictions: [3],
  });
  expect(answered).toBe(false);
  await server.stop();
});

test('the serving process does not outlive its supervisor', async () => {
  const server = await serve([small('half')]);
  server.child.kill('SIGKILL');
  await server.exited;
  await expect(server.call('/v2/health/live')).rejects.toThrow();
});

test('a port that is taken is reported once, not retried', async () => {
  const { url } = await serve([small('half')]);
  const { code, stderr } = await tensorlane([
    'serve',
    small('half'),
    '--port',
    new URL(url).port,
    '--grpc-port',
    '0',
  ]);
  expect([code, stderr.match(/another program has it/g)]).toEqual([1, ['another program has it']]);
});

test('a worker that must have a GPU and sees none fails loudly', async () => {
  const env = { TENSORLANE_REQUIRE_GPU: '1', CUDA_VISIBLE_DEVICES: '' };
  const { code, stderr } = await tensorlane(['serve', small('half'), '--port', '0', '--grpc-port', '0'], {
    env,
  });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/error: .*GPU/)]);
});
