/** Runs a model on ONNX Runtime with no server before it, and prints its `Pace`. Its argument is an `Order`, in JSON. */
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { kindOf } from '../../contracts/errors.ts';
import { GPU_RUNS_AT_ONCE } from '../../gpu-worker/backends/backend.ts';
import { openRuntime } from '../../gpu-worker/backends/onnx/c-api.ts';
import { toHalfPrecision } from '../../gpu-worker/backends/onnx/rewrites.ts';
import { Session } from '../../gpu-worker/backends/onnx/session.ts';
import { chooseModels, inputsOf } from './models.ts';
import type { LoopOrder, Pace } from './speed.ts';

interface Order extends LoopOrder {
  readonly library: string;
  readonly path: string;
  readonly model: string;
  readonly precision: 'fp32' | 'fp16';
  readonly cpu: boolean;
  readonly tiny: boolean;
}

// The parent reports the last line, which should not be one of a stack trace.
process.on('uncaughtException', (error) => console.error(String(error)));

const order: Order = JSON.parse(process.argv[2] as string);
const { image, text } = chooseModels(order.tiny);
const session = new Session(
  openRuntime(order.library),
  {
    path: order.path,
    bytes: order.precision === 'fp16' ? toHalfPrecision(readFileSync(order.path)) : undefined,
  },
  { threads: Math.ceil(availableParallelism() / 2), cuda: order.cpu ? undefined : {} },
);

/** As in the server, the next run is made ready while one computes. */
async function paceAt(rows: number, seconds: number): Promise<Pace> {
  const inputs = new Map(Object.entries(inputsOf(order.model === image.name ? image : text, rows)));
  // The first run at a size plans it.
  await session.run(inputs, ['y']);
  const start = Date.now();
  let runs = 0;
  async function loop(): Promise<void> {
    for (; Date.now() < start + seconds * 1000; runs++) await session.run(inputs, ['y']);
  }
  await Promise.all(Array.from({ length: GPU_RUNS_AT_ONCE }, loop));
  const end = Date.now();
  return { rows, rowsPerSecond: (1000 * rows * runs) / (end - start), start, end };
}

let best: Pace | undefined;
for (const rows of order.sizes) {
  try {
    const pace = await paceAt(rows, order.seconds / 6);
    if (pace.rowsPerSecond > (best?.rowsPerSecond ?? 0)) best = pace;
  } catch (error) {
    if (kindOf(error) !== 'busy' || best === undefined) throw error;
    break;
  }
}
console.log('pace', JSON.stringify(await paceAt((best as Pace).rows, order.seconds)));
