import { join } from 'node:path';
import { afterEach, expect, jest, test } from '@jest/globals';
import { buildSync } from 'esbuild';
import { packagePath } from '../../../../contracts/installation.ts';
import { HOST_LIMITS, HostPool } from '../../../../gpu-worker/backends/host/host-pool.ts';
import { failure, recordingLog } from '../../../support/loaded-models.ts';
import { eventually, scratchFolder } from '../../../support/tensorlane.ts';

const script = join(scratchFolder(), 'host.cjs');
buildSync({
  entryPoints: [packagePath('test/gpu-worker/backends/host/misbehaving-host.ts')],
  outfile: script,
  bundle: true,
  platform: 'node',
  external: ['koffi'],
});
const program = { script, env: { NODE_PATH: packagePath('node_modules') } };

const loaded = [];
afterEach(async () => {
  jest.useRealTimers();
  for (const model of loaded.splice(0)) await model.close();
});

const poolOf = (processes) => new HostPool('The runtime', { ...HOST_LIMITS, processes });

async function load(pool, path = 'fine') {
  const model = await pool.load(program, { format: 'onnx', path }, { log: recordingLog() });
  loaded.push(model);
  const run = async (deed = 'answer') =>
    (await model.run({ name: 'act' }, new Map(), [deed])).get('pid').data[0];
  const close = () => loaded.splice(loaded.indexOf(model), 1)[0].close();
  return { run, close, signatures: model.signatures };
}

function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

test('each model has a process of its own until the limit, and then they share evenly', async () => {
  const pool = poolOf(2);
  const models = await Promise.all([1, 2, 3, 4].map(() => load(pool)));
  const [a, b, c, d] = await Promise.all(models.map(({ run }) => run()));
  expect(a).not.toBe(b);
  expect([c, d].sort()).toEqual([a, b].sort());
});

test('a process ends with its last model', async () => {
  const pool = poolOf(1);
  const [first, second] = [await load(pool), await load(pool)];
  const pid = await first.run();
  await first.close();
  expect(await second.run()).toBe(pid);
  await second.close();
  expect(isAlive(pid)).toBe(false);
});

test("a signature's default values and ranges reach the server", async () => {
  const { inputs, inputRanges } = (await load(poolOf(1))).signatures.get('act');
  expect([...inputs[0].defaultValue.data]).toEqual([Number.NaN]);
  expect([...inputRanges]).toEqual([['ids', [-3, 2]]]);
});

test('an error keeps its kind, and costs no process', async () => {
  const { run } = await load(poolOf(1));
  const pid = await run();
  await expect(run('refuse')).rejects.toMatchObject(failure('invalid', 'refused'));
  expect(await run()).toBe(pid);
});

test('a crash fails the run that caused it, and the runs behind it go ahead in a new process', async () => {
  const pool = poolOf(1);
  const [guilty, innocent] = [await load(pool), await load(pool)];
  const pid = await guilty.run();
  const [crashed, ...others] = await Promise.allSettled([guilty.run('crash'), innocent.run(), guilty.run()]);
  expect(crashed.reason).toMatchObject(
    failure('internal', 'status 134, after printing: Check failed: size > 0'),
  );
  expect(others.map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled']);
  expect(others[0].value).not.toBe(pid);
});

test('runs of one model overlap as far as it allows, and may end in any order', async () => {
  const { run } = await load(poolOf(1), 'wide');
  const [first, second] = [run('wait'), run('wait')];
  await run('release');
  expect(await first).toBe(await second);
});

test('a crash among runs that overlap fails only the one that caused it', async () => {
  const { run } = await load(poolOf(1), 'wide');
  const outcomes = await Promise.allSettled([run('dawdle'), run('crash'), run('dawdle')]);
  expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
});

test('a model that crashes while loading fails alone', async () => {
  const pool = poolOf(1);
  const { run } = await load(pool);
  const [crashed, next] = await Promise.allSettled([load(pool, 'crash'), load(pool)]);
  expect(crashed.reason).toMatchObject(failure('internal', 'Loading the model failed'));
  expect(await next.value.run()).toBe(await run());
});

test('a model that keeps crashing is set aside for a while', async () => {
  const { run } = await load(poolOf(1));
  for (let count = 0; count < HOST_LIMITS.crashes; count++)
    await expect(run('crash')).rejects.toMatchObject({ kind: 'internal' });
  await expect(run()).rejects.toMatchObject(failure('unavailable', 'set aside'));
  jest.useFakeTimers({ now: Date.now() + HOST_LIMITS.setAsideMs });
  expect(isAlive(await run())).toBe(true);
});

test('a hung model holds up no other, and is stopped at the limit', async () => {
  const pool = poolOf(2);
  const [hung, other] = [await load(pool), await load(pool)];
  jest.useFakeTimers();
  const hanging = hung.run('hang');
  expect(isAlive(await other.run())).toBe(true);
  jest.advanceTimersByTime(HOST_LIMITS.hangMs);
  await expect(hanging).rejects.toMatchObject(failure('internal', 'gave no answer in 600 s'));
  expect(isAlive(await hung.run())).toBe(true);
});

test('a process outlives the signal that starts a drain, and is replaced if it is killed', async () => {
  const { run } = await load(poolOf(1));
  const pid = await run();
  process.kill(pid, 'SIGTERM');
  expect(await run()).toBe(pid);
  process.kill(pid, 'SIGKILL');
  expect(await eventually(async () => (await run()) !== pid)).toBe(true);
});
