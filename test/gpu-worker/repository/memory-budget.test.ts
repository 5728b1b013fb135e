import { totalmem } from 'node:os';
import { expect, test } from '@jest/globals';
import { lay, open } from '../../support/repository.ts';
import { eventually, serve } from '../../support/tensorlane.ts';

const MiB = 2 ** 20;

/** Models that each count as 100 MiB. Model `a` adds 1, `b` adds 2, and so on round. */
function repositoryOf(settings) {
  const entries = Object.entries(settings).flatMap(([name, yaml], index) => [
    [`${name}/1/`, `plus${(index % 3) + 1}`],
    [`${name}/model.yaml`, `memory_mb: 100\n${yaml}`],
  ]);
  return lay(Object.fromEntries(entries));
}

test('a model that does not fit loads on first use, in place of the least recently used', async () => {
  const { ask, inMemory, statusOf } = await open(repositoryOf({ a: '', b: '', c: '' }), {
    memoryBudgetBytes: 250 * MiB,
  });
  expect(inMemory()).toEqual(['a/1', 'b/1']);
  expect(statusOf('c', 1).state).toBe('standby');

  await ask('b');
  await ask('a');
  expect((await ask('c')).y).toBe(3);
  expect(inMemory()).toEqual(['a/1', 'c/1']);
  expect(statusOf('b', 1).state).toBe('standby');
});

test('a pinned model loads first and is never evicted', async () => {
  const root = repositoryOf({ a: '', b: '', c: 'pinned: true' });
  const { ask, inMemory } = await open(root, { memoryBudgetBytes: 250 * MiB });
  expect(inMemory()).toEqual(['a/1', 'c/1']);
  await ask('a');
  await ask('b');
  expect(inMemory()).toEqual(['b/1', 'c/1']);
});

test('models that take turns in a budget for one fail no call and never pass it', async () => {
  const peaks = [];
  const held = () =>
    served.repository.list().filter(({ versions }) => /available|unloading/.test(versions[0].state));
  const onLoad = () => {
    peaks.push(held().length + 1);
    return () => {};
  };
  const lazy = 'preload: false';
  const served = await open(
    repositoryOf({ a: lazy, b: lazy, c: lazy }),
    { memoryBudgetBytes: 150 * MiB },
    { onLoad },
  );
  expect(served.inMemory()).toEqual([]);
  const callers = ['a', 'b', 'c', 'a', 'b', 'c'].map(async (name, index) => {
    for (let x = 0; x < 5; x++) expect((await served.ask(name, x)).y).toBe(x + (index % 3) + 1);
  });
  await Promise.all(callers);
  expect(peaks.length).toBeGreaterThanOrEqual(3);
  expect(Math.max(...peaks)).toBe(1);
});

test('a model that cannot fit beside the pinned ones is refused, with the figures', async () => {
  const { ask } = await open(repositoryOf({ a: 'pinned: true', b: '' }), { memoryBudgetBytes: 150 * MiB });
  await expect(ask('b')).rejects.toThrow(
    'needs about 100 MiB, but the memory budget is 150 MiB and pinned models take 100',
  );
  expect((await ask('a')).y).toBe(1);
});

test('a full budget does not stop a model from changing version', async () => {
  const root = repositoryOf({ a: '' });
  const { ask, inMemory } = await open(root, { memoryBudgetBytes: 100 * MiB });
  lay({ 'a/2/': 'plus2' }, root);
  await eventually(() => inMemory().join() === 'a/2');
  expect((await ask('a')).y).toBe(2);
});

test("by default the budget is half of the machine's memory, and refuses no model", async () => {
  const root = repositoryOf({ a: '', b: '' });
  lay({ 'b/model.yaml': `memory_mb: ${Math.ceil(totalmem() / 2 / MiB)}` }, root);
  const server = await serve([root]);
  expect(server.log()).not.toContain('Loaded b');
  expect((await server.call('/v1/models/b:predict', { instances: [0] })).json).toEqual({ predictions: [2] });
  await eventually(() => server.log().includes('Evicting a'));
});

test('a call that no version could answer loads nothing', async () => {
  const { ask, statusOf } = await open(repositoryOf({ a: 'preload: false' }));
  await expect(ask({ name: 'a', version: 9 })).rejects.toMatchObject({ kind: 'not-found' });
  expect(statusOf('a', 1).state).toBe('standby');
});
