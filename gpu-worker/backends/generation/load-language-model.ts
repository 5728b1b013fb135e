/** The way in for a Hugging Face repository that holds a causal language model. Its device chooses its engine. */
import type { PythonNeeds } from '../../platform/python/requirements.ts';
import type { LoadOptions, TextGenerator } from '../backend.ts';
import { HUGGING_FACE_PACKAGES } from '../python/hugging-face/packages.ts';
import { needsIn } from '../python/python-host.ts';
import { startGenerator } from './engine-generator.ts';
import { readShape } from './fit.ts';
import { readLanguageModel } from './language-model.ts';
import { reserve, withAllowance } from './room.ts';
import * as transformersServe from './transformers-serve.ts';
import * as vllm from './vllm.ts';

/** What `push` locks: transformers for a CPU, and vLLM for a GPU. */
export async function languageModelNeeds(folder: string): Promise<PythonNeeds> {
  return { ...(await needsIn(folder, HUGGING_FACE_PACKAGES)), gpuDefaults: [`vllm==${vllm.VLLM_VERSION}`] };
}

export async function loadLanguageModel(folder: string, given: LoadOptions): Promise<TextGenerator> {
  const options = await withAllowance(given);
  const { log, gpu, version } = options;
  const { planEngine, createEngine } = gpu ? vllm : transformersServe;
  const model = await readLanguageModel(folder);
  const plan = planEngine(model, options);
  await reserve(plan, readShape(model.config).trainedTokens, options);

  const { openEnvironment } = await import('../../platform/python/environment.ts');
  const environment = await openEnvironment(await languageModelNeeds(folder), {
    directory: version?.directory ?? folder,
    device: gpu ? 'gpu' : 'cpu',
    log,
  });
  const engine = await createEngine(model, plan, environment, options).catch((error) => {
    environment.release();
    throw error;
  });
  return startGenerator(engine, options);
}
