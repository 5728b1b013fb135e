import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { gpuCheck, outcomes } from '../support/gpu-check.ts';
import { standInGpu } from '../support/stand-in-gpu.ts';
import { scratchFolder } from '../support/tensorlane.ts';
import { torchPython } from '../support/torch-python.ts';

const python = await torchPython();

test('on a CPU every check runs, and what needs a GPU is skipped and never passed', async () => {
  const { status, stdout, rows, out } = await gpuCheck(['--cpu', '--tiny', '--python', python]);
  expect(outcomes(rows, 'failed')).toEqual([]);
  expect(status).toBe(0);
  expect([...new Set(rows.map(({ check }) => check))]).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8]);
  const passed = outcomes(rows, 'passed');
  expect(passed.filter((row) => /GPU|fp16|TF32|15 GB|driver|^[34]/.test(row))).toEqual([]);
  expect(passed).toEqual(
    expect.arrayContaining([
      '1. tiny-bert-fp32 batches 16 callers',
      '2. tiny-bert-fp32 agrees with device: cpu',
      '6. hidden-index-fp32 is then ready, and right',
      '7. tensorflow gives the known answer',
      "8. pytorch export-fp32 gives PyTorch's answers",
      '8. pytorch runs out of memory',
    ]),
  );
  expect(stdout.trim()).toBe(readFileSync(join(out, 'table.md'), 'utf8').trim());
  expect(readFileSync(join(out, 'server.log'), 'utf8')).toContain('warmed up for batches of 1, 2, 4, 8');
}, 240_000);

test('with no GPU it fails, from the doctor on', async () => {
  const { status, rows } = await gpuCheck(['--tiny', '--only', '6'], { CUDA_VISIBLE_DEVICES: '' });
  expect([status, outcomes(rows, 'failed')]).toEqual([1, ['0. doctor: driver', '6. indices']]);
});

test('a check that hangs is failed in time, its programs are killed, and the next one runs', async () => {
  const folder = scratchFolder();
  const hang = `#!/bin/sh\n[ -e ${folder}/pid ] && exit 1\necho $$ >${folder}/pid\nexec sleep 600\n`;
  writeFileSync(join(folder, 'nvidia-smi'), hang, { mode: 0o755 });
  const env = { PATH: `${folder}:${process.env.PATH}` };
  const { status, rows } = await gpuCheck(['--cpu', '--tiny', '--only', '6', '--minutes', '0.15'], env);
  expect(status).toBe(1);
  expect(rows[0]).toMatchObject({
    check: 0,
    result: 'failed',
    figure: expect.stringContaining('did not end'),
  });
  expect(rows.at(-1).check).toBe(6);
  const stat = `/proc/${readFileSync(join(folder, 'pid'), 'utf8').trim()}/stat`;
  // An orphan may wait a while to be reaped.
  expect(existsSync(stat) ? readFileSync(stat, 'utf8') : ') Z ').toContain(') Z ');
});

test('on a card that is larger than a T4, it holds the rest and measures what each model takes', async () => {
  const gpu = standInGpu({ memoryMiB: 16_384 });
  const { rows } = await gpuCheck(['--tiny', '--only', '5'], gpu.env);
  const row = (subject) => rows.find((each) => each.subject.startsWith(subject));
  expect(row('another process')).toMatchObject({
    result: 'passed',
    figure: expect.stringMatching(/^[1-9]\d+ MiB held, 153(59|60) free/),
  });
  expect(row('tiny-convolution-fp32: GPU memory')).toMatchObject({
    result: 'passed',
    figure: expect.stringMatching(/^[1-9]/),
  });
  expect(row('tiny-convolution-fp16: two calls').result).toBe('passed');
  expect(gpu.usedMiB()).toBe(0);
});

test('a number that is no check is refused', async () => {
  const { status, stderr } = await gpuCheck(['--only', '9']);
  expect([status, stderr]).toEqual([1, expect.stringContaining('numbers from 1 to 8')]);
});
