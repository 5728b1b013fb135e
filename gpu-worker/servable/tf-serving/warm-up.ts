import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { invalid, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { Logger } from '../../platform/log.ts';
import { decodeMessage } from '../../tensor/proto/schema.ts';
import { fromPredictMessage, type PredictRequestMessage, servingType } from '../../tensor/proto/serving.ts';
import { tfRecordsOf } from '../../tensor/proto/tfrecord.ts';
import type { Caller } from '../call.ts';
import {
  callExamples,
  callMultiInference,
  callPredict,
  type ExamplesRequest,
  type MultiInferenceRequest,
} from './calls.ts';

const FILE = 'assets.extra/tf_serving_warmup_requests';

type Logged<Request> = { readonly request: Request | null } | null;

interface PredictionLog {
  readonly predict_log: Logged<PredictRequestMessage>;
  readonly classify_log: Logged<ExamplesRequest>;
  readonly regress_log: Logged<ExamplesRequest>;
  readonly multi_inference_log: Logged<MultiInferenceRequest>;
}

/** Runs the requests that a version brings for its own warm-up. One that fails must fail the load. */
export async function replayTfServingRecords(caller: Caller, directory: string, log: Logger): Promise<void> {
  const { name, version, signatures, config } = caller.servable;
  const iterations = config.warmUpIterations ?? 1;
  const file = iterations > 0 ? await readFile(join(directory, FILE)).catch(() => undefined) : undefined;
  if (file === undefined) return;
  if ([...signatures.values()].some((signature) => signature.statefulOp !== undefined)) {
    log.warn(`${name} version ${version}: ${FILE} is not replayed, because the model changes state`);
    return;
  }

  let replayed = 0;
  try {
    for (const record of tfRecordsOf(file)) {
      if (replayed === MODEL_LIMITS.warmUpRecords)
        throw invalid(`The file may hold at most ${MODEL_LIMITS.warmUpRecords}.`);
      const entry = decodeMessage<PredictionLog>(servingType('PredictionLog'), record);
      for (let round = 0; round < iterations; round++) await replay(caller, entry);
      replayed++;
    }
  } catch (cause) {
    throw new TensorlaneError(
      'precondition',
      `${FILE}, record ${replayed + 1}: ${messageOf(cause)} ` +
        'Mend the file, or set "warm_up_iterations: 0" in model.yaml.',
      { cause },
    );
  }
  log.info(`${name} version ${version}: replayed ${replayed} warm-up records`);
}

function replay(caller: Caller, entry: PredictionLog): Promise<unknown> {
  const { predict_log, classify_log, regress_log, multi_inference_log } = entry;
  if (predict_log?.request) return callPredict(caller, fromPredictMessage(predict_log.request));
  if (classify_log?.request) return callExamples(caller, 'classify', classify_log.request);
  if (regress_log?.request) return callExamples(caller, 'regress', regress_log.request);
  if (multi_inference_log?.request) return callMultiInference(caller, multi_inference_log.request);
  throw invalid('It is no PredictionLog with a predict, classify, regress or multi-inference request.');
}
