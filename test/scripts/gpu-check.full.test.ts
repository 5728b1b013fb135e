/** The bundle's round trip, the full models, and every check against the stand-in for a GPU. */
import { execFileSync } from 'node:child_process';
import {
  appendFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, jest, test } from '@jest/globals';
import { decode } from '../../gpu-worker/backends/onnx/onnx-file.ts';
import { chooseModels } from '../../scripts/gpu-check/models.ts';
import { gpuCheck, outcomes, runForRows } from '../support/gpu-check.ts';
import { standInGpu } from '../support/stand-in-gpu.ts';
import { scratchFolder } from '../support/tensorlane.ts';

jest.setTimeout(1_200_000);

const which = (name) => execFileSync('sh', ['-c', `command -v ${name}`], { encoding: 'utf8' }).trim();

test.each([
  // torchvision's 25,557,032, less one of the two vectors of each batch normalization, which has 26,560 channels in all.
  ['image', 25_557_032 - 26_560],
  // bert-base-uncased.
  ['text', 109_482_240],
])('the %s model has as many weights as the published one', (kind, count) => {
  const { initializers } = decode('Model', chooseModels(false)[kind].make()).graph;
  const weights = initializers
    .map((bytes) => decode('Tensor', bytes))
    .filter(({ type, dims }) => type === 1 && dims.length > 0);
  expect(weights.reduce((sum, { rawData }) => sum + rawData.length / 4, 0)).toBe(count);
});

test('on the stand-in, what it computes passes, what it leaves out fails, and later checks still run', async () => {
  // PyTorch cannot run on the stand-in.
  const { status, rows } = await gpuCheck(['--tiny', '--only', '1,2,3,4,5,6,7'], standInGpu().env);
  expect(status).toBe(1);
  // The timings of checks 3 and 4 mean nothing here, but each must be taken.
  const timed = rows.filter(({ check, limit }) => (check === 3 || check === 4) && limit);
  expect(timed.map(({ figure }) => figure)).toEqual(
    Array(16).fill(expect.stringMatching(/^([\d.]+%?|no ratio) \(\d/)),
  );
  const others = rows.filter((row) => !timed.includes(row));
  // It has no kernel that looks up a table.
  const looksUp = /^[256]\. (tiny-bert|hidden-index).* (agrees?|right)/;
  expect(outcomes(others, 'failed').filter((row) => !looksUp.test(row))).toEqual([]);
  expect(outcomes(others, 'failed')).toContain('2. tiny-bert-fp32 agrees with device: cpu');
  expect(outcomes(others, 'passed')).toEqual(
    expect.arrayContaining([
      '1. tiny-bert-fp16 loads on the GPU',
      '2. tiny-convolution-fp16 agrees with NVIDIA_TF32_OVERRIDE=0',
      '6. tiny-bert-fp32 is sent an index just past its table',
      '7. tensorflow loads on the GPU',
      '7. tensorflow gives the known answer',
    ]),
  );
});

describe('the bundle', () => {
  const bundle = scratchFolder();
  beforeAll(async () => {
    expect(await gpuCheck(['--bundle', bundle])).toMatchObject({ status: 0 });
  });

  /** A copy in an empty folder, and a PATH with a few of Linux's own tools and no Node. */
  function onBareMachine() {
    const [folder, bin] = [scratchFolder(), scratchFolder()];
    cpSync(bundle, folder, { recursive: true });
    for (const tool of ['sh', 'dirname', 'sha256sum', 'rm', 'mkdir', 'cat', 'tar', 'gzip', 'ln'])
      symlinkSync(which(tool), join(bin, tool));
    const offline = [
      '--map-root-user',
      '--net',
      which('sh'),
      '-c',
      `${which('ip')} link set lo up && exec sh "$@"`,
      'sh',
    ];
    const run = (args, env = {}) =>
      runForRows([which('unshare'), ...offline, join(folder, 'run.sh'), ...args], { PATH: bin, ...env });
    return { folder, bin, run };
  }

  test('is a script and parts of under 60 MB', () => {
    const names = readdirSync(bundle);
    expect(names.filter((name) => !name.startsWith('part-'))).toEqual(['run.sh']);
    expect(Math.max(...names.map((name) => statSync(join(bundle, name)).size))).toBeLessThan(60e6);
  });

  test('runs the full models on the CPU with no Node, no Python and no network', async () => {
    const { folder, run } = onBareMachine();
    const { status, rows } = await run(['--cpu', '--minutes', '18']);
    expect([status, outcomes(rows, 'failed')]).toEqual([0, []]);
    expect(outcomes(rows, 'passed')).toEqual(
      expect.arrayContaining([
        '2. resnet-50-fp32 agrees with device: cpu',
        '2. bert-base-fp32 agrees with device: cpu',
      ]),
    );
    expect(rows.at(-1)).toMatchObject({ check: 8, result: 'skipped', figure: 'python3 has no PyTorch' });
    expect(rows.findLast(({ check }) => check === 7)).toMatchObject({
      result: 'skipped',
      figure: expect.stringContaining('not run'),
    });
    const linked = execFileSync('ldd', [join(folder, 'unpacked/node/bin/node')], { encoding: 'utf8' });
    const outside = linked.split('\n').filter((line) => line.includes('=>') && !line.includes(folder));
    expect(outside.filter((line) => !/lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so/.test(line))).toEqual([]);
  });

  test('names a part that is missing and one that is damaged, and runs nothing', async () => {
    const { folder, run } = onBareMachine();
    rmSync(join(folder, 'part-01'));
    appendFileSync(join(folder, 'part-03'), 'x');
    const { status, stderr, rows } = await run(['--cpu']);
    expect([status, rows]).toEqual([1, []]);
    expect(stderr.match(/^part-\d+(?=: FAILED)/gm)).toEqual(['part-01', 'part-03']);
  });

  test.each([
    ['cu13/lib', (library) => (library.includes('cudnn') ? 'cudnn' : 'cu13')],
    ['a folder for each library', (library) => library.split('.')[0]],
  ])(
    "uses the GPU through Python's nvidia package, in two places and laid out as %s",
    async (_, folderOf) => {
      const gpu = standInGpu();
      const runtimes = join(gpu.env.TENSORLANE_CACHE_DIR, 'runtimes');
      const nvidia = join(
        runtimes,
        readdirSync(runtimes).find((name) => name.startsWith('onnx')),
        'nvidia',
      );
      const sites = [scratchFolder(), scratchFolder()];
      for (const [index, from] of ['cu13/lib', 'cudnn/lib'].entries()) {
        for (const library of readdirSync(join(nvidia, from))) {
          const to = join(sites[index], 'nvidia', folderOf(library), 'lib');
          mkdirSync(to, { recursive: true });
          symlinkSync(join(nvidia, from, library), join(to, library));
        }
      }
      const { bin, run } = onBareMachine();
      const python = execFileSync('python3', ['-c', 'import sys; print(sys.executable)'], {
        encoding: 'utf8',
      }).trim();
      writeFileSync(
        join(bin, 'python3'),
        `#!/bin/sh\nPYTHONPATH=${sites.join(':')} exec ${python} -S "$@"\n`,
        { mode: 0o755 },
      );
      const [driver] = gpu.env.LD_LIBRARY_PATH.split(':');
      const env = { PATH: `${driver}:${bin}`, LD_LIBRARY_PATH: driver, STAND_IN_GPU: gpu.env.STAND_IN_GPU };
      const { status, rows } = await run(['--tiny', '--only', '1'], env);
      expect([status, outcomes(rows, 'failed')]).toEqual([0, []]);
      expect(outcomes(rows, 'passed')).toContain('1. tiny-convolution-fp16 loads on the GPU');
    },
  );
});
