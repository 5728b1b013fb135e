/** The memory that a generator may take, and its place in the worker's budgets. */
import { formatBytes, TensorlaneError } from '../../../contracts/errors.ts';
import { findGpu } from '../../platform/gpu/driver.ts';
import type { LoadOptions } from '../backend.ts';
import { type CachePlan, type Room, USABLE_SHARE } from './fit.ts';

/** An engine takes its cache as it starts, so it needs a figure even where no budget gives one, as in `predict`. */
export async function withAllowance(options: LoadOptions): Promise<LoadOptions> {
  const { gpu } = options;
  if (gpu === undefined || gpu.allowance !== undefined) return options;
  const card = await findGpu();
  if (!card?.memoryTotalBytes) return options;
  const { memoryTotalBytes: totalBytes, memoryUsedBytes } = card;
  const freeBytes = totalBytes - memoryUsedBytes;
  const allowance = { modelBytes: freeBytes * USABLE_SHARE, tensorFlowBytes: 0, freeBytes, totalBytes };
  return { ...options, gpu: { ...gpu, allowance } };
}

/** The memory that a generator may plan with, on the device that it is being loaded on. */
export function roomFor({ gpu, memoryBytes, ram }: LoadOptions): Room {
  // A GPU that states no memory shares the machine's.
  if (gpu?.allowance === undefined) {
    const { budgetBytes = Infinity, maxBytes = Infinity } = ram ?? {};
    return { preferredBytes: memoryBytes ?? budgetBytes / 2, maxBytes: memoryBytes ?? maxBytes };
  }
  const { modelBytes, totalBytes } = gpu.allowance;
  const maxBytes = Math.min(modelBytes, memoryBytes ?? Infinity);
  return { preferredBytes: Math.min(maxBytes, memoryBytes ?? (totalBytes * USABLE_SHARE) / 2), maxBytes };
}

/** Refuses a plan that does not fit, and has room made for one that does. */
export async function reserve(plan: CachePlan, trainedTokens: number, options: LoadOptions): Promise<void> {
  const { bytes, contextTokens, maxSequences } = plan;
  if (contextTokens > trainedTokens) {
    throw new TensorlaneError(
      'precondition',
      `model.yaml: generation.context_tokens is ${contextTokens}, but the model was trained for ${trainedTokens}. Set that or less.`,
    );
  }
  const { maxBytes } = roomFor(options);
  if (bytes > maxBytes) {
    // The GPU's budget answers `busy` by evicting other models.
    throw new TensorlaneError(
      options.gpu ? 'busy' : 'precondition',
      `It needs ${formatBytes(Math.ceil(bytes))} for ${maxSequences} sequence(s) of ${contextTokens} tokens, and may take ` +
        `${formatBytes(Math.floor(maxBytes))}. Lower generation.context_tokens or max_sequences in model.yaml, raise any ` +
        'memory_mb there, or use a smaller or more quantized model.',
    );
  }
  if (options.gpu === undefined && options.memoryBytes === undefined) await options.ram?.reserve(bytes);
}
