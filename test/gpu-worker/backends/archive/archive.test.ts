import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { pack } from 'tar-stream';
import { extractTar } from '../../../../gpu-worker/backends/archive/extract-tar.ts';
import { failure, openServable } from '../../../support/loaded-models.ts';
import { propertyRuns } from '../../../support/property.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const models = fixtures('small-models');

/** Each entry is a file's content, or the header of a link. */
async function tarOf(entries) {
  const tar = pack();
  for (const [name, entry] of Object.entries(entries)) {
    if (entry.type === undefined) tar.entry({ name }, entry);
    else tar.entry({ name, ...entry });
  }
  tar.finalize();
  return buffer(tar);
}

async function archiveOf(entries, compress = gzipSync) {
  const file = join(scratchFolder(), 'model.tar.gz');
  writeFileSync(file, compress(await tarOf(entries)));
  return file;
}

function filesOf(model, prefix) {
  const root = join(models, model, '1');
  const files = readdirSync(root, { recursive: true }).filter((name) => /\.\w/.test(name));
  return Object.fromEntries(files.map((name) => [prefix + name, readFileSync(join(root, name))]));
}

test.each([
  ['TF Hub packs it', './', gzipSync],
  ['an Estimator job on SageMaker packs it', 'export/Servo/1646034756/', gzipSync],
  ['a browser leaves it, unzipped under the same name', 'vocab/', (tar) => tar],
])('a SavedModel with assets is served as %s', async (_, prefix, compress) => {
  const { call } = await openServable(await archiveOf(filesOf('vocab', prefix), compress));
  expect(await call({ x: ['green', 'pink'] })).toEqual({ y: [1n, -1n] });
});

test('the last version is served, whatever lies beside it', async () => {
  const entries = {
    ...filesOf('add', '9/'),
    ...filesOf('half', '10/'),
    'code/inference.py': '',
    '__MACOSX/11/saved_model.pb': '',
  };
  const { call, log } = await openServable(await archiveOf(entries));
  expect(await call({ x: [2] })).toEqual({ y: [3] });
  expect(log).toEqual([expect.stringContaining('serving "10"')]);
});

test('an archive with two models, or none, is refused with what it holds', async () => {
  await expect(
    openServable(await archiveOf({ ...filesOf('add', 'a/1/'), ...filesOf('half', 'b/1/') })),
  ).rejects.toMatchObject(failure('invalid', 'several models: "a/1", "b/1"'));
  await expect(openServable(await archiveOf({ 'data/train.csv': '1' }))).rejects.toMatchObject(
    failure('invalid', 'holds no model. Its files are: "data/train.csv"'),
  );
});

test('what is unpacked is removed on close, and after a crash by the next load', async () => {
  const own = () =>
    readdirSync(tmpdir()).filter((name) => name.startsWith(`tensorlane-archive-${process.pid}-`));
  // No process has so large an id.
  const leftover = join(tmpdir(), `tensorlane-archive-${2 ** 30}-test`);
  mkdirSync(leftover, { recursive: true });
  const before = own();
  const servable = await openServable(await archiveOf(filesOf('half', '')));
  expect(own()).toHaveLength(before.length + 1);
  expect(existsSync(leftover)).toBe(false);
  await servable.close();
  expect(own()).toEqual(before);
});

async function extract(file, limits) {
  const outer = scratchFolder();
  const outcome = await extractTar(file, join(outer, 'inner'), (path) => path, limits).catch(
    (error) => error,
  );
  return {
    outcome,
    outside: readdirSync(outer).filter((name) => name !== 'inner'),
    read: (name) => readFileSync(join(outer, 'inner', name), 'utf8'),
  };
}

test('links inside the archive become copies', async () => {
  const links = {
    'v/soft': { type: 'symlink', linkname: '../blob' },
    blob: 'weights',
    hard: { type: 'link', linkname: 'blob' },
  };
  const { read } = await extract(await archiveOf(links));
  expect([read('v/soft'), read('hard')]).toEqual(['weights', 'weights']);
});

test.each([
  { '../stray': 'x' },
  { 'a/../../stray': 'x' },
  { up: { type: 'symlink', linkname: '..' }, 'up/stray': 'x' },
  { stray: { type: 'link', linkname: '../neighbour' } },
])('nothing reaches outside the folder: %j', async (entries) => {
  const { outcome, outside } = await extract(await archiveOf(entries));
  expect(outcome).toMatchObject(failure('invalid', 'outside it'));
  expect(outside).toEqual([]);
});

test.each([[{ entries: 2, bytes: 100 }], [{ entries: 100, bytes: 11 }]])(
  'the limits %j hold, and count copies',
  async (limits) => {
    const { outcome } = await extract(
      await archiveOf({ a: '123456', b: { type: 'link', linkname: 'a' } }),
      limits,
    );
    expect(outcome).toMatchObject({ kind: 'too-large' });
  },
);

test('a damaged archive gives its true content or a clean error', async () => {
  const entries = { 'a/one': 'first '.repeat(300), two: 'second' };
  const whole = gzipSync(await tarOf(entries));
  const file = join(scratchFolder(), 'model.tar.gz');
  const damage = fc.record({
    at: fc.nat(whole.length - 1),
    flip: fc.integer({ min: 1, max: 255 }),
    cut: fc.boolean(),
  });
  const property = fc.asyncProperty(damage, async ({ at, flip, cut }) => {
    writeFileSync(
      file,
      cut ? whole.subarray(0, at + 1) : whole.map((byte, index) => (index === at ? byte ^ flip : byte)),
    );
    const { outcome, read } = await extract(file);
    if (outcome === undefined) expect(Object.keys(entries).map(read)).toEqual(Object.values(entries));
    else expect(outcome).toMatchObject(failure('invalid', '"model.tar.gz"'));
  });
  await fc.assert(property, propertyRuns(150));
});

test.each(['ENOSPC', 'EDQUOT'])('%s while unpacking is no fault of the archive', async (code) => {
  const fullDisk = () => {
    throw Object.assign(new Error('no room'), { code });
  };
  await expect(extractTar(await archiveOf({ a: '1' }), scratchFolder(), fullDisk)).rejects.toMatchObject(
    failure('unavailable', '"model.tar.gz" cannot be unpacked: no room'),
  );
});
