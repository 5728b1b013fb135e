import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { isOnGpu, type TensorModel } from '../backends/backend.ts';
import type { ServingConfig } from '../config/serving-config.ts';
import type { Logger } from '../platform/log.ts';
import type { Signature } from '../tensor/signature.ts';
import { defaultSignature } from './choose-signature.ts';
import { fixedRowsOf, probeFixedRows } from './fixed-rows.ts';
import { type BatchedSignature, probeRows, type RowVerdict, type Run, runTrial } from './row-probe.ts';

const OVERRULE =
  "That leaves a GPU mostly idle. If it is only the GPU's rounding, set batching.independent_rows: true in model.yaml.";

/**
 * Runs each signature once, which warms it up and shows that the model works, and decides which may be batched.
 */
export async function examineModel(
  title: string,
  model: TensorModel,
  config: ServingConfig,
  log: Logger,
): Promise<ReadonlyMap<string, BatchedSignature>> {
  const signatures = [...model.signatures.values()].filter(
    (signature) => signature.unsupported === undefined,
  );
  const [uncallable] = model.signatures.values();
  if (signatures.length === 0 && uncallable !== undefined) {
    throw new TensorlaneError(
      'unsupported',
      `Signature ${quote(uncallable.name)} cannot be called: ${uncallable.unsupported}`,
    );
  }
  const usual = defaultSignature({ signatures: model.signatures, config });
  // A signature may need state that another sets up.
  const hasState = signatures.some((signature) => signature.statefulOp !== undefined);
  const batched = new Map<string, BatchedSignature>();
  let failures = 0;

  for (const signature of signatures) {
    const subject = `${title}: signature ${quote(signature.name)}`;
    try {
      const verdict = await examineSignature(model, signature, config);
      if (verdict?.independent) batched.set(signature.name, verdict);
      else if (verdict?.byValues && isOnGpu(model))
        log.warn(`${subject} runs unbatched, because ${verdict.reason}. ${OVERRULE}`);
      else if (verdict !== undefined) log.info(`${subject} runs unbatched, because ${verdict.reason}`);
    } catch (cause) {
      const problem = `failed a trial run: ${messageOf(cause)}`;
      failures++;
      // Where the model is put, and with how much memory, is then decided again.
      const ofGpu = isOnGpu(model) && ['device', 'busy'].includes(kindOf(cause));
      if (ofGpu || (!hasState && (signature === usual || failures === signatures.length))) {
        throw new TensorlaneError(
          ofGpu ? kindOf(cause) : 'precondition',
          `Signature ${quote(signature.name)} ${problem}`,
          { cause },
        );
      }
      log.warn(`${subject} ${problem}`);
    }
  }
  return batched;
}

/** Returns nothing where batching is turned off. */
async function examineSignature(
  model: TensorModel,
  signature: Signature,
  { batching }: ServingConfig,
): Promise<RowVerdict | undefined> {
  if (signature.statefulOp !== undefined) {
    return { independent: false, reason: `it changes state (${signature.statefulOp})` };
  }
  const outputs = signature.outputs.map((spec) => spec.name);
  const run: Run = (inputs) => model.run(signature, inputs, outputs);
  const onGpu = isOnGpu(model);
  const trial = await runTrial(signature, run, onGpu);
  const fixedRows = fixedRowsOf(signature);
  // A Triton config has no other way to describe a fixed size, and a call of that size still runs alone.
  if (batching?.enabled === false && fixedRows === undefined) return undefined;

  // The graph only raises a suspicion, which the model's owner may overrule. The probe brings proof.
  const trusted = batching?.independentRows === true;
  if (signature.rowMixingOp !== undefined && batching?.enabled !== true && !trusted && fixedRows !== 1) {
    return { independent: false, reason: `it mixes rows (${signature.rowMixingOp})` };
  }
  const settings = { onGpu, trusted };
  return fixedRows === undefined
    ? probeRows(signature, trial, run, settings)
    : probeFixedRows(signature, fixedRows, trial, run, settings);
}
