/** The check of memory, on a card that is made as small as a T4. */
import { readGpu } from '../../gpu-worker/platform/gpu/driver.ts';
import { distance } from '../../gpu-worker/tensor/tensor.ts';
import { atMost, usualTolerance, within } from './answers.ts';
import { type Lab, type Measured, NEEDS_GPU } from './lab.ts';
import { inputsOf, repeatRows, type Variant } from './models.ts';
import type { Server } from './server.ts';

const MiB = 2 ** 20;
const T4_MIB = 15_360;
/** A model is charged what its load took, so whatever it takes later is outside the budget. */
const GROWTH_SHARE = 0.1;
const GROWTH_MIB = 128;
/** A hundred calls, in rounds of four at once. */
const CALL_ROWS = [1, 3, 8, 20];
const ROUNDS = 25;

export async function checkMemory(lab: Lab): Promise<void> {
  const { cpu } = lab.plan;
  await lab.stopServer();
  const holder = cpu ? undefined : lab.startProgram('hold-memory', { leaveBytes: T4_MIB * MiB });
  await lab.judgeOnGpu('another process holds all but 15 GB', `at most ${T4_MIB} MiB free`, async () => {
    if (holder === undefined) return NEEDS_GPU;
    const { heldBytes, freeBytes } = await holder.report<{ heldBytes: number; freeBytes: number }>('holding');
    const figure = `${Math.round(heldBytes / MiB)} MiB held, ${Math.round(freeBytes / MiB)} free`;
    return { figure, met: freeBytes <= T4_MIB * MiB };
  });

  const server = await lab.server();
  const variants = lab.variants('memory');
  for (const variant of variants) {
    const limit = `${GROWTH_SHARE * 100}% more, or ${GROWTH_MIB} MiB`;
    await lab.judgeOnGpu(`${variant.name}: GPU memory after 100 calls`, limit, async () =>
      cpu ? NEEDS_GPU : measureGrowth(server, variant),
    );
  }
  for (const { name, model, precision } of variants) {
    const rows = cpu ? 12 : model.manyRows;
    const tolerance = usualTolerance(lab, precision);
    await lab.judge(`${name}: two calls of ${rows} rows agree with one of 8`, atMost(tolerance), async () => {
      const expected = repeatRows(await server.infer(name, inputsOf(model, 8)), rows);
      const inputs = inputsOf(model, rows);
      const answers = await Promise.all([server.infer(name, inputs), server.infer(name, inputs)]);
      return within(Math.max(...answers.map((answer) => distance(expected, answer))), tolerance);
    });
  }
  await holder?.stop();
}

async function measureGrowth(server: Server, { name, model }: Variant): Promise<Measured> {
  const usedMiB = async (): Promise<number> => (await readGpu()).memoryUsedBytes / MiB;
  const before = await usedMiB();
  await server.load(name);
  const loaded = (await usedMiB()) - before;
  const calls = CALL_ROWS.map((rows) => inputsOf(model, rows));
  for (let round = 0; round < ROUNDS; round++)
    await Promise.all(calls.map((inputs) => server.infer(name, inputs)));
  const used = (await usedMiB()) - before;
  return {
    figure: `${loaded} MiB after the load, and ${used} after the calls`,
    met: used - loaded <= Math.max(GROWTH_MIB, GROWTH_SHARE * loaded),
  };
}
