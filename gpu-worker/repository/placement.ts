/** Decides whether a version runs on the GPU or the CPU. It never moves to the CPU without saying so. */

import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { GpuAllowance, GpuOptions, TensorModel } from '../backends/backend.ts';
import { backendOf } from '../backends/load-model.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { checkRoomToStart, findGpu, hasGpu } from '../platform/gpu/driver.ts';
import type { GpuHealth } from '../platform/gpu/health.ts';
import { createLogger, type Logger } from '../platform/log.ts';
import type { ServableOptions } from '../servable/load-servable.ts';
import { type Answer, checkAnswers, percent, recordAnswers } from '../servable/precision-check.ts';
import type { Servable } from '../servable/servable.ts';

/** Cards from Ampere on round the operands of float32 products to TF32. */
const FIRST_WITH_TF32 = 8;

/** Loads and warms up a version on the GPU or, with no options for one, on the CPU. */
export type Prepare = (gpu?: GpuOptions, options?: Partial<ServableOptions>) => Promise<Servable>;

/** Makes room on the GPU for `load`, and measures what it takes. */
export type WithinGpuBudget = (load: (allowance?: GpuAllowance) => Promise<Servable>) => Promise<Servable>;

export interface Placement {
  /** The model and version, for the log. */
  readonly title: string;
  readonly config: ModelConfig;
  readonly health: GpuHealth;
  readonly withinBudget: WithinGpuBudget;
  readonly log: Logger;
}

/** Gives the version, warmed up, on the device where it belongs. */
export async function place(prepare: Prepare, placement: Placement): Promise<Servable> {
  const { title, config, health, withinBudget, log } = placement;
  const wantsGpu = health.required || (process.env.TENSORLANE_CUDA !== '0' && (await hasGpu()));
  if (wantsGpu && config.device !== 'cpu') {
    try {
      return await withinBudget((allowance) => loadOnGpu(prepare, placement, allowance));
    } catch (cause) {
      if (kindOf(cause) !== 'device' && kindOf(cause) !== 'busy') throw cause;
      const reason = messageOf(cause).replace(/\.?$/, '.');
      const advice = kindOf(cause) === 'device' ? ' "tensorlane doctor" checks the GPU.' : '';
      if (health.required) {
        const remedy = 'To serve it from the CPU, set "device: cpu" in its model.yaml.';
        throw new TensorlaneError(kindOf(cause), `${reason}${advice} ${remedy}`, { cause });
      }
      log.warn(`${title} runs on the CPU, which is far slower. ${reason}${advice}`);
    }
  }
  if (config.precision === 'fp16')
    log.info(`${title}: precision fp16 is for a GPU. A CPU computes in float32`);
  return prepare();
}

async function loadOnGpu(
  prepare: Prepare,
  { title, config, health, log }: Placement,
  allowance: GpuAllowance | undefined,
): Promise<Servable> {
  const card = await findGpu();
  if (card !== undefined) checkRoomToStart(card);
  const { precision = 'tf32' } = config;
  const gpu: GpuOptions = { health, precision, allowance };
  const mayUseTf32 =
    process.env.NVIDIA_TF32_OVERRIDE !== '0' &&
    (card?.computeCapability ?? FIRST_WITH_TF32) >= FIRST_WITH_TF32;
  if (precision === 'fp32' && mayUseTf32) return prepare(gpu, { check: refuseTf32 });
  if (precision !== 'fp16') return prepare(gpu);

  // The two are loaded in turn, so that a model need not fit twice.
  let answers: readonly Answer[] = [];
  const record: ServableOptions['check'] = async (model, calls) => {
    answers = await recordAnswers(model, calls);
  };
  const silent = createLogger({ format: 'text', level: 'silent' });
  const full = await prepare(
    { ...gpu, precision: 'tf32' },
    { check: record, isTemporary: true, log: silent },
  );
  await full.close();
  return prepare(gpu, {
    check: async (model) => {
      const difference = percent(await checkAnswers(model, answers));
      log.info(`${title}: at fp16, ${answers.length} trial answers are within ${difference} of float32's`);
    },
  });
}

async function refuseTf32(model: TensorModel): Promise<void> {
  if (backendOf(model)?.canDisableTf32) return;
  throw new TensorlaneError(
    'precondition',
    'model.yaml: precision is fp32, but TensorFlow turns TF32 off only for a whole process. ' +
      "Set NVIDIA_TF32_OVERRIDE=0 in the worker's environment, or remove the setting.",
  );
}
