import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import type { TensorModel } from '../backends/backend.ts';
import type { BatchingConfig } from '../config/serving-config.ts';
import { repaymentOf } from '../tensor/loans.ts';
import { totalBytes } from '../tensor/tensor.ts';
import { planBuckets } from './batch-sizes.ts';
import { joinRows, sliceInputs } from './row-layout.ts';
import type { Task } from './runner.ts';

/** A slow model gets no bucket that could take longer than this, unless its settings ask for it. */
const LONGEST_RUN_MS = 5_000;
/** A `max_batch_size` above this is often meant as no limit at all. */
const MAX_TRUSTED_ROWS = 256;

/** A call whose shape will come again. Its first row stands for them all. */
export type Example = Pick<Task, 'signature' | 'inputs' | 'outputs' | 'maxRows'> & { readonly key: string };

export interface WarmedBuckets {
  /** In rising order. */
  readonly buckets: readonly number[];
  /** For each example's key, the largest bucket that it ran at. */
  readonly largest: ReadonlyMap<string, number>;
  /** Why a larger one was given up, if one was. */
  readonly shortfall: string | undefined;
}

/**
 * Chooses the buckets of one signature, and runs each example at each. The largest goes first: the memory that it
 * takes serves the rest, and if it does not fit, that is known before any caller meets it.
 */
export async function warmBuckets(
  model: TensorModel,
  examples: readonly Example[],
  batching: BatchingConfig,
): Promise<WarmedBuckets> {
  const limits: number[] = [];
  for (const example of examples) limits.push(await limitOf(model, example, batching));
  const planned = planBuckets(batching, Math.max(...limits), model.copiesPerBucket ? 4 : 2);

  const largest = new Map<string, number>();
  let shortfall: string | undefined;
  for (const [index, example] of examples.entries()) {
    for (const size of planned.filter((each) => each <= (limits[index] as number)).reverse()) {
      const isLargest = !largest.has(example.key);
      try {
        // As many of the largest as there will be at once, so that the memory which they need is measured.
        await runAtOnce(model, example, size, isLargest ? (batching.concurrency ?? model.concurrency) : 1);
        if (isLargest) largest.set(example.key, size);
      } catch (cause) {
        const failed = `A run of ${size} rows failed: ${messageOf(cause)}`;
        if (!['busy', 'invalid', 'unsupported'].includes(kindOf(cause)) || size === planned[0]) {
          const message = `Signature ${quote(example.signature.name)} could not be warmed up. ${failed}`;
          throw new TensorlaneError(kindOf(cause), message, { cause });
        }
        largest.delete(example.key);
        shortfall = failed;
      }
    }
  }
  const top = Math.max(...largest.values());
  return { buckets: planned.filter((size) => size <= top), largest, shortfall };
}

/** Runs the examples at their buckets again, for a model that has been loaded into a new process. */
export async function warmAgain(
  model: TensorModel,
  examples: readonly Example[],
  { buckets, largest }: WarmedBuckets,
): Promise<void> {
  for (const example of examples) {
    const sizes = buckets.filter((size) => size <= (largest.get(example.key) ?? 0));
    for (const size of sizes.reverse()) await runAtOnce(model, example, size, 1);
  }
}

/** The most rows like the example's to warm up. */
async function limitOf(model: TensorModel, example: Example, batching: BatchingConfig): Promise<number> {
  const rowBytes = totalBytes(sliceInputs(example.inputs, 0, 1));
  const limit = Math.min(example.maxRows, Math.max(1, Math.floor(LIMITS.requestBytes / rowBytes)));
  const trusted = Array.isArray(batching.buckets)
    ? limit
    : Math.min(batching.maxBatchSize ?? 1, MAX_TRUSTED_ROWS);
  if (limit <= trusted) return limit;
  // The first run plans, and the second shows the time. Time grows no faster than rows do.
  await runAtOnce(model, example, 1, 1);
  const start = performance.now();
  await runAtOnce(model, example, 1, 1);
  return Math.max(trusted, Math.min(limit, Math.floor(LONGEST_RUN_MS / (performance.now() - start))));
}

async function runAtOnce(model: TensorModel, example: Example, rows: number, runs: number): Promise<void> {
  const inputs = joinRows([sliceInputs(example.inputs, 0, 1)], rows - 1);
  const outcomes = await Promise.allSettled(
    Array.from({ length: runs }, () => model.run(example.signature, inputs, example.outputs, rows)),
  );
  for (const outcome of outcomes) {
    if (outcome.status === 'rejected') throw outcome.reason;
    repaymentOf(outcome.value)?.();
  }
}
