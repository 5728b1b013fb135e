/** What `importModelLoader` in `gpu-worker/index.ts` gives the command line. */
import { createLogger } from '../../platform/log.ts';
import type { LoadOrder } from '../../repository/load-version.ts';
import { type ModelChoice, openChosen, openModel } from '../../repository/open-model.ts';
import type { Servable } from '../../servable/servable.ts';

export { describeModel } from '../../protocols/docs/describe-model.ts';
export { findModel } from '../../repository/open-model.ts';

const log = createLogger({ format: 'text', level: 'warn' });

export function loadFromLocation(location: string, choice: ModelChoice = {}): Promise<Servable> {
  return openModel(location, { ...choice, log });
}

export function loadFromOrder(order: LoadOrder): Promise<Servable> {
  return openChosen(order, { log });
}
