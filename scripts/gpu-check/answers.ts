/** The checks of what the server answers. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { keepBusy } from '../../cli/bench/load.ts';
import type { Finding } from '../../contracts/findings.ts';
import { packagePath } from '../../contracts/installation.ts';
import { RUNTIMES } from '../../gpu-worker/app/doctor/runtimes.ts';
import { distance, fromNumbers, type NumericTensor, sliceRows } from '../../gpu-worker/tensor/tensor.ts';
import { CONVOLUTION_ANSWER, CONVOLUTION_INPUTS } from '../smoke/convolution.ts';
import type { Lab, Measured } from './lab.ts';
import {
  inputsOf,
  type Model,
  referenceOf,
  SHIFTED_LOOK_UP,
  type TextModel,
  type Variant,
} from './models.ts';
import type { Server } from './server.ts';

/**
 * The greatest difference, as a share of the largest answer. TF32 and float16 both round to 10 bits, or 5e-4, but
 * float16 also rounds what it stores. Its limit is the server's own.
 */
export const TOLERANCES = { fp32: 2e-4, tf32: 1e-2, fp16: 2e-2 } as const;

/** No bucket is of this size, so it is padded or split. */
const ODD_ROWS = 7;

/** Unless told not to, a GPU may compute float32 in TF32. */
export function usualTolerance({ plan }: Lab, precision: Variant['precision']): number {
  return TOLERANCES[precision === 'fp32' && !plan.cpu ? 'tf32' : precision];
}

export function within(found: number, tolerance: number): Measured {
  return { figure: `differs by ${found.toExponential(1)}`, met: found <= tolerance };
}

export function atMost(tolerance: number): string {
  return `at most ${tolerance.toExponential(0)}`;
}

export async function askDoctor(lab: Lab): Promise<void> {
  const printed = await lab.tensorlane(['doctor', '--json']).ended;
  const json = /^\{$.*^\}$/ms.exec(printed)?.[0];
  if (json === undefined) throw new Error(`The doctor gave no findings: ${printed}`);
  const results = { ok: 'passed', problem: 'failed', warning: 'info', unknown: 'skipped' } as const;
  for (const { subject, level, message, details = [] } of JSON.parse(json).findings as Finding[]) {
    const result = lab.plan.cpu && subject === 'driver' ? 'skipped' : results[level];
    lab.note(`doctor: ${subject}`, result, [message, ...(level === 'problem' ? details : [])].join(' '));
  }
}

export async function checkLoads(lab: Lab): Promise<void> {
  const server = await lab.server();
  for (const { name, model } of lab.variants('loads')) {
    await judgeDevice(lab, server, name);
    await lab.judge(`${name} batches 16 callers`, 'over 1', async () => {
      const traffic = await server.traffic(name, [inputsOf(model, 1)], lab.plan.seconds / 3);
      const before = await server.countsOf(name);
      await keepBusy(traffic, 16);
      const after = await server.countsOf(name);
      const mean = (after.rows - before.rows) / (after.runs - before.runs);
      return { figure: `${mean.toFixed(1)} rows a run`, met: mean > 1 };
    });
  }
}

export function judgeDevice(lab: Lab, server: Server, name: string, title = name): Promise<void> {
  return lab.judgeOnGpu(`${title} loads on the GPU`, 'KIND_GPU', async () => {
    const start = performance.now();
    const device = await server.deviceOf(name);
    return {
      figure: `${device}, in ${((performance.now() - start) / 1000).toFixed(1)} s`,
      met: device === 'KIND_GPU',
    };
  });
}

export async function checkAgreement(lab: Lab): Promise<void> {
  const server = await lab.server();
  const variants = lab.variants('answers');
  const { cpu, repository } = lab.plan;
  for (const { name, model, precision } of variants) {
    const tolerance = usualTolerance(lab, precision);
    await lab.judge(`${name} agrees with device: cpu`, atMost(tolerance), async () =>
      within(await distanceFromCpu(server, name, model, server), tolerance),
    );
  }
  if (cpu) return lab.note('answers with NVIDIA_TF32_OVERRIDE=0', 'skipped', 'needs a GPU');

  const exact = await lab.serve([repository], { NVIDIA_TF32_OVERRIDE: '0' });
  for (const { name, model, precision } of variants) {
    await lab.judge(`${name} agrees with NVIDIA_TF32_OVERRIDE=0`, atMost(TOLERANCES[precision]), async () => {
      const found = await distanceFromCpu(exact, name, model, server);
      // The first server still holds its models, and a small card has no room for all of them twice.
      await exact.unload(name);
      return within(found, TOLERANCES[precision]);
    });
  }
  await exact.stop();
}

/** For several rows together, and for one alone. */
async function distanceFromCpu(
  server: Server,
  name: string,
  model: Model,
  reference: Server,
): Promise<number> {
  const inputs = inputsOf(model, ODD_ROWS);
  const expected = await reference.infer(referenceOf(model), inputs);
  const together = await server.infer(name, inputs);
  const alone = await server.infer(name, inputsOf(model, 1));
  return Math.max(distance(expected, together), distance(sliceRows(expected, 0, 1), alone));
}

export async function checkIndices(lab: Lab): Promise<void> {
  const server = await lab.server();
  const { text } = lab.plan.models;
  const hidden = SHIFTED_LOOK_UP.name;
  const cases: readonly [name: string, model: TextModel, statuses: number[]][] = [
    [`${text.name}-fp32`, text, [400]],
    [`${hidden}-ranged`, SHIFTED_LOOK_UP, [400]],
    // This one reaches the GPU, which answers with zeros.
    [`${hidden}-fp32`, SHIFTED_LOOK_UP, [200, 400]],
  ];
  for (const [name, model, statuses] of cases) {
    await lab.judge(`${name} is sent an index just past its table`, statuses.join(' or '), async () => {
      const inputs = model.row(0);
      (inputs.input_ids as NumericTensor).data[0] = BigInt(model.vocabulary);
      const { status } = await server.send(name, inputs);
      return { figure: String(status), met: statuses.includes(status) };
    });
    await lab.judge(`${name} is then ready, and right`, atMost(TOLERANCES.tf32), async () => {
      await server.requireReady();
      return within(await distanceFromCpu(server, name, model, server), TOLERANCES.tf32);
    });
  }
}

export async function checkTensorFlow(lab: Lab): Promise<void> {
  const { isFetched, folder } = RUNTIMES.tensorflow;
  if (!isFetched() || !(lab.plan.cpu || existsSync(join(await folder(), 'nvidia')))) {
    return lab.note('tensorflow', 'skipped', "not run: TensorFlow's CUDA build is not installed");
  }
  await lab.stopServer();
  const server = await lab.serve([
    `--model=tensorflow=${packagePath('scripts/smoke/convolutions/tensorflow')}`,
  ]);
  await judgeDevice(lab, server, 'tensorflow');
  await lab.judge('tensorflow gives the known answer', atMost(TOLERANCES.fp32), async () => {
    const expected = fromNumbers('float32', [1, CONVOLUTION_ANSWER.length], CONVOLUTION_ANSWER);
    return within(distance(expected, await server.infer('tensorflow', CONVOLUTION_INPUTS)), TOLERANCES.fp32);
  });
  await server.stop();
}
