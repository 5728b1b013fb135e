/** Runs the checks in order, each within its share of the time, and prints the table. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../contracts/errors.ts';
import { askDoctor, checkAgreement, checkIndices, checkLoads, checkTensorFlow } from './answers.ts';
import { Lab, type Plan } from './lab.ts';
import { checkMemory } from './memory.ts';
import { chooseModels, writeRepository } from './models.ts';
import { gpuCheckCommand, type Options } from './options.ts';
import { checkPyTorch } from './pytorch.ts';
import { Report } from './report.ts';
import { checkChangingSizes, checkThroughput } from './speed.ts';

interface Check {
  readonly title: string;
  /** Its share of the time, against the others'. */
  readonly share: number;
  readonly run: (lab: Lab) => Promise<void>;
}

/** A check's number is its place here. */
const CHECKS: readonly Check[] = [
  { title: 'doctor', share: 2, run: askDoctor },
  { title: 'loads', share: 4, run: checkLoads },
  { title: 'answers', share: 4, run: checkAgreement },
  { title: 'changing sizes', share: 2, run: checkChangingSizes },
  { title: 'throughput', share: 8, run: checkThroughput },
  { title: 'memory', share: 5, run: checkMemory },
  { title: 'indices', share: 2, run: checkIndices },
  { title: 'tensorflow', share: 1, run: checkTensorFlow },
  { title: 'pytorch', share: 4, run: checkPyTorch },
];

/** As on a GPU: padded runs, which are neither kept small nor refused for being slow. */
const CPU_BATCHING = { buckets: [1, 2, 4, 8], latency_target_ms: 60_000, max_queue_ms: 600_000 };

/** A process that is stuck in the driver outlives SIGKILL. */
const CLOSING_MS = 5000;

const { cpu = false, tiny = false, only, minutes, out, python } = gpuCheckCommand().parse().opts<Options>();
Object.assign(process.env, {
  // With a deployment's bucket in its environment, a server would join that fleet.
  TENSORLANE_BUCKET: '',
  TENSORLANE_REQUIRE_GPU: cpu ? '0' : '1',
  ...(python && { TENSORLANE_PYTHON: python }),
  ...(cpu && { CUDA_VISIBLE_DEVICES: '' }),
});
delete process.env.NVIDIA_TF32_OVERRIDE;

const repository = mkdtempSync(join(tmpdir(), 'tensorlane-gpu-check-'));
const plan: Plan = { cpu, tiny, models: chooseModels(tiny), repository, seconds: tiny ? 0.3 : cpu ? 1 : 3 };
const report = new Report(out || undefined);
let lab = new Lab(plan, report);
process.on('exit', () => {
  void lab.close();
  rmSync(repository, { recursive: true, force: true });
});
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));

writeRepository(repository, plan.models, cpu ? CPU_BATCHING : {});

const chosen = [...CHECKS.entries()].filter(([number]) => number === 0 || (only?.includes(number) ?? true));
const sharesFrom = (index: number): number =>
  chosen.slice(index).reduce((sum, [, { share }]) => sum + share, 0);
for (const [index, [number, { title, run }]] of chosen.entries()) {
  report.check = number;
  // A slow check may take from the later ones, but leaves them half of their shares.
  const deadlineMs = minutes * 60_000 * (1 - sharesFrom(index + 1) / sharesFrom(0) / 2);
  const allowedMs = Math.max(0, deadlineMs - performance.now());
  const overdue = sleep(allowedMs, `It did not end in ${Math.round(allowedMs / 1000)} s.`);
  const failure = await Promise.race([run(lab).catch(messageOf), overdue]);
  if (failure === undefined) continue;
  report.add(title, { result: 'failed', figure: failure, limit: '' });
  await Promise.race([lab.close(), sleep(CLOSING_MS)]);
  lab = new Lab(plan, report);
}
await Promise.race([lab.close(), sleep(CLOSING_MS)]);
process.stdout.write(`\n${report.table()}`, () => process.exit(report.passed ? 0 : 1));
