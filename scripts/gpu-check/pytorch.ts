/** The check of PyTorch's models, which `torch_models.py` makes with the Python that then serves them. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../contracts/installation.ts';
import { distance, fromNumbers } from '../../gpu-worker/tensor/tensor.ts';
import { atMost, judgeDevice, TOLERANCES, within } from './answers.ts';
import type { Lab, Measured } from './lab.ts';
import { openTorch } from './torch-environment.ts';

/** A run that asks for 2 to this power of bytes, which is a petabyte, finds no memory on any machine. */
const TOO_LARGE_EXPONENT = 50;

const FIND_TORCH = 'import importlib.util; print(bool(importlib.util.find_spec("torch")))';

type Known = Record<'images' | 'input_ids' | 'y', { shape: number[]; values: number[] }> & {
  vocabulary: number;
};

export async function checkPyTorch(lab: Lab): Promise<void> {
  const { cpu, repository } = lab.plan;
  // The shared server takes no hidden folder for a model.
  const folder = join(repository, '.pytorch');
  const { python, env, release } = await openTorch(cpu);
  try {
    // The bundle is also tried on machines that have neither a GPU nor PyTorch.
    const found = await lab.start([python, '-c', FIND_TORCH], env).ended;
    if (cpu && !found.endsWith('True')) return lab.note('pytorch', 'skipped', `${python} has no PyTorch`);
    const maker = lab.start([python, packagePath('scripts/gpu-check/torch_models.py'), folder], env);
    const made = await maker.report<{ version: string; python: string }>('written');
    lab.note('pytorch', 'info', `PyTorch ${made.version} in ${made.python}`);
  } finally {
    release();
  }

  await lab.stopServer();
  const server = await lab.serve([join(folder, 'models')]);
  const known: Known = JSON.parse(readFileSync(join(folder, 'known.json'), 'utf8'));
  const inputsWith = (ids: number[]) => ({
    images: fromNumbers('float32', known.images.shape, known.images.values),
    input_ids: fromNumbers('int64', known.input_ids.shape, ids),
  });
  const expected = fromNumbers('float32', known.y.shape, known.y.values);
  const judgeAnswer = (name: string, subject: string, tolerance: number): Promise<void> =>
    lab.judge(`pytorch ${name} ${subject}`, atMost(tolerance), async () =>
      within(distance(expected, await server.infer(name, inputsWith(known.input_ids.values))), tolerance),
    );
  const hasStatus = async (reply: Promise<{ status: number }>, wanted: number): Promise<Measured> => {
    const { status } = await reply;
    return { figure: String(status), met: status === wanted };
  };

  const usual = TOLERANCES[cpu ? 'fp32' : 'tf32'];
  const tolerances = cpu
    ? { 'export-fp32': usual, trace: usual }
    : { 'export-tf32': usual, 'export-fp32': TOLERANCES.fp32, 'export-fp16': TOLERANCES.fp16, trace: usual };
  for (const [name, tolerance] of Object.entries(tolerances)) {
    await judgeDevice(lab, server, name, `pytorch ${name}`);
    await judgeAnswer(name, "gives PyTorch's answers", tolerance);
  }
  if (cpu) lab.note('pytorch at tf32 and fp16, and a file saved on a GPU', 'skipped', 'needs a GPU');
  else await judgeAnswer('saved-on-gpu', "gives PyTorch's answers on the CPU", TOLERANCES.fp32);

  await lab.judge('pytorch trace is sent an index just past its table', '400', () =>
    hasStatus(server.send('trace', inputsWith(known.input_ids.values.with(0, known.vocabulary))), 400),
  );
  await judgeAnswer('trace', 'is then right', usual);

  const allocate = (exponent: number) =>
    server.send('hungry', { exponent: fromNumbers('int64', [1], [exponent]) });
  await lab.judge('pytorch runs out of memory', '429', () => hasStatus(allocate(TOO_LARGE_EXPONENT), 429));
  await lab.judge('pytorch then answers', '200', () => hasStatus(allocate(1), 200));
  await server.stop();
}
