/** What `importModelLoader` in `gpu-worker/index.ts` gives the command line. */
import type { DetectOptions, ListedFile } from '../../backends/backend.ts';
import { detectModel } from '../../backends/load-model.ts';
import { createLogger } from '../../platform/log.ts';
import type { PythonNeeds } from '../../platform/python/requirements.ts';
import type { LoadOrder } from '../../repository/load-version.ts';
import { type ModelChoice, openChosen, openModel } from '../../repository/open-model.ts';
import type { Servable } from '../../servable/servable.ts';

export { describeModel } from '../../protocols/docs/describe-model.ts';
export { findModel } from '../../repository/open-model.ts';

const log = createLogger({ format: 'text', level: 'warn' });

/** What a load of these files would need of Python, and the code that it would pass over. It loads nothing. */
export async function pythonPlanOf(
  directory: string,
  files: readonly ListedFile[],
  options: DetectOptions & { readonly task?: string },
): Promise<{ needs?: PythonNeeds; ignoredCode?: string; device?: 'cpu' }> {
  const candidate = detectModel(files, options);
  return {
    needs: await candidate?.pythonNeeds?.(directory, { ...options, log }),
    ignoredCode: await candidate?.ignoredCode?.(directory),
    // Such a model opens the environment for a CPU on a worker that has a GPU too.
    device: candidate?.devices.includes('gpu') === false ? 'cpu' : undefined,
  };
}

export function loadFromLocation(location: string, choice: ModelChoice = {}): Promise<Servable> {
  return openModel(location, { ...choice, log });
}

export function loadFromOrder(order: LoadOrder): Promise<Servable> {
  return openChosen(order, { log });
}
