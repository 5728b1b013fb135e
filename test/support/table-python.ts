/** The Python environment that the tests of table models share. The product makes it, as it would a user's. */
import { cachePath } from '../../contracts/installation.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { openEnvironment } from '../../gpu-worker/platform/python/environment.ts';

export const TABLE_REQUIREMENTS: readonly string[] = [
  'scikit-learn==1.9.1',
  'xgboost-cpu==3.4.1',
  'lightgbm==4.7.0',
  'pandas==3.1.2',
  'mlflow-skinny==3.19.0',
];

/** The interpreter, for making fixtures and for `TENSORLANE_PYTHON`. */
export async function tablePython(): Promise<string> {
  const log = createLogger({ format: 'text', level: 'warn' });
  const needs = { requirements: TABLE_REQUIREMENTS };
  const { python, release } = await openEnvironment(needs, { directory: cachePath(), device: 'cpu', log });
  release();
  return python;
}
