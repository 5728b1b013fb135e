import { messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import type { LoadedModel } from '../backends/backend.ts';
import type { Logger } from '../telemetry/log.ts';
import type { Signature } from '../tensor/signature.ts';
import { defaultSignature } from './choose-signature.ts';
import { probeRows, type RowVerdict, type Run, runTrial } from './row-probe.ts';
import type { ServingConfig } from './serving-config.ts';

/**
 * Runs each signature once, which warms it up and shows that the model works, and decides which may be batched.
 * Returns the bytes of output in one row of each of those.
 */
export async function examineModel(
  title: string,
  model: LoadedModel,
  config: ServingConfig,
  log: Logger,
): Promise<ReadonlyMap<string, number>> {
  const signatures = [...model.signatures.values()].filter(
    (signature) => signature.unsupported === undefined,
  );
  const usual = defaultSignature({ signatures: model.signatures, config });
  // A signature may need state that another sets up.
  const hasState = signatures.some((signature) => signature.statefulOp !== undefined);
  const batched = new Map<string, number>();
  let failures = 0;

  for (const signature of signatures) {
    const subject = `${title}: signature ${quote(signature.name)}`;
    try {
      const verdict = await examineSignature(model, signature, config);
      if (verdict?.independent) batched.set(signature.name, verdict.outputRowBytes);
      else if (verdict !== undefined) log.info(`${subject} runs unbatched, because ${verdict.reason}`);
    } catch (cause) {
      const problem = `failed a trial run: ${messageOf(cause)}`;
      failures++;
      if (!hasState && (signature === usual || failures === signatures.length)) {
        throw new TensorlaneError('precondition', `Signature ${quote(signature.name)} ${problem}`, { cause });
      }
      log.warn(`${subject} ${problem}`);
    }
  }
  return batched;
}

/** Returns nothing where batching is turned off. */
async function examineSignature(
  model: LoadedModel,
  signature: Signature,
  { batching }: ServingConfig,
): Promise<RowVerdict | undefined> {
  if (signature.statefulOp !== undefined) {
    return { independent: false, reason: `it changes state (${signature.statefulOp})` };
  }
  const outputs = signature.outputs.map((spec) => spec.name);
  const run: Run = (inputs) => model.run(signature, inputs, outputs);
  const trial = await runTrial(signature, run);
  if (batching?.enabled === false) return undefined;

  // The graph only raises a suspicion, which the model's owner may overrule. The probe brings proof.
  if (signature.rowMixingOp !== undefined && batching?.enabled !== true) {
    return { independent: false, reason: `it mixes rows (${signature.rowMixingOp})` };
  }
  return probeRows(signature, trial, run);
}
