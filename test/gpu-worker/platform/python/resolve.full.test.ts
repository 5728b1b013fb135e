/** Locks real packages against PyPI and conda-forge. Nothing is installed. */
import { expect, test } from '@jest/globals';
import { lockVersion } from '../../../../gpu-worker/platform/python/publish.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

process.env.TENSORLANE_CACHE_DIR = scratchFolder();

async function lock(requirements, ...targets) {
  const warnings = [];
  const { locks } = await lockVersion(
    { requirements },
    {
      directory: scratchFolder(),
      targets: targets.map(([platform, device]) => ({ platform, device })),
      relock: false,
      progress: { info() {}, warn: (line) => warnings.push(line) },
    },
  );
  const summaries = locks.map(({ wheels, conda }) => ({
    wheels: wheels.map(({ text }) => text),
    conda: conda.map(({ file }) => file),
  }));
  return { summaries, warnings };
}

const [CPU, GPU, MAC] = [
  ['linux-x64', 'cpu'],
  ['linux-x64', 'gpu'],
  ['darwin-arm64', 'cpu'],
];
const like = (list, pattern) => list.filter((each) => pattern.test(each));

test("one version of PyTorch is conda-forge's on a CPU, and PyPI's on a GPU and a Mac", async () => {
  const { summaries, warnings } = await lock(
    ['torch==2.9.1+cu128', 'torchvision', 'numpy==2.1.0'],
    CPU,
    GPU,
    MAC,
  );
  const [cpu, gpu, mac] = summaries;
  // PyTorch's table of compatible versions pairs 2.9.1 with 0.24.1.
  expect(like(cpu.conda, /\/(pytorch|torchvision|numpy)-/)).toEqual([
    expect.stringContaining('pytorch-2.9.1-cpu'),
    expect.stringContaining('torchvision-0.24.1-cpu'),
  ]);
  expect(like(cpu.wheels, /^(torch|nvidia|triton|numpy)/)).toEqual(['numpy==2.1.0']);
  for (const { wheels } of [gpu, mac])
    expect(like(wheels, /^torch/)).toEqual(['torch==2.9.1', 'torchvision==0.24.1']);
  expect([gpu, mac].map(({ wheels }) => like(wheels, /^nvidia-cublas/).length)).toEqual([1, 0]);
  expect(warnings).toEqual([]);
}, 600_000);

test('a PyTorch that only another package asks for is the same version on a CPU and a GPU', async () => {
  const [cpu, gpu] = (await lock(['timm'], CPU, GPU)).summaries;
  const [, version] = /pytorch-([\d.]+)-cpu/.exec(cpu.conda.join());
  expect(gpu.wheels).toContain(`torch==${version}`);
}, 600_000);

test('a version that conda-forge never built is still the one installed, with a warning of its size', async () => {
  const { summaries, warnings } = await lock(['torch==2.2.1'], CPU);
  expect(summaries[0].wheels).toContain('torch==2.2.1');
  expect(warnings).toEqual([expect.stringContaining('no build for a CPU of PyTorch 2.2.1')]);
}, 600_000);

test.each(['xgboost==2.1.4', 'tensorflow[and-cuda]==2.21.0'])(
  "%s has NVIDIA's libraries only on a GPU",
  async (line) => {
    const { summaries } = await lock([line], CPU, GPU);
    expect(summaries.map(({ wheels }) => like(wheels, /^nvidia/).length > 0)).toEqual([false, true]);
  },
  600_000,
);
