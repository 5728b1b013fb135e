/** What the `MLmodel` file of an MLflow folder says of the Python and the packages that its model needs. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parse } from 'yaml';
import { invalid, messageOf } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import { PYTHONS } from '../../platform/python/requirements.ts';
import { needsIn } from './python-host.ts';
import { isBefore, MLFLOW_FILE, namesPackage, type TablePlan } from './table-files.ts';

interface MlModel {
  readonly mlflow_version?: unknown;
  readonly flavors?: Readonly<Record<string, Readonly<Record<string, unknown>> | undefined>>;
}

export async function readMlflowFolder(folder: string, log: Logger): Promise<TablePlan> {
  const text = await readFile(join(folder, MLFLOW_FILE), 'utf8');
  let stated: MlModel;
  try {
    // With this schema every value is text, so that 3.10 does not become 3.1.
    stated = parse(text, { schema: 'failsafe' }) ?? {};
  } catch (error) {
    throw invalid(`${MLFLOW_FILE} is not valid YAML: ${messageOf(error)}`);
  }
  const { python_function, sklearn, xgboost, lightgbm } = stated.flavors ?? {};
  if (python_function === undefined) {
    throw invalid(
      `${MLFLOW_FILE} has no python_function flavor, so MLflow cannot predict with it. Save a model that has predict.`,
    );
  }
  const named = {
    'scikit-learn': sklearn?.sklearn_version,
    xgboost: xgboost?.xgb_version,
    lightgbm: lightgbm?.lgb_version,
  };
  const versions = Object.entries(named).filter(([, version]) => typeof version === 'string');
  const packages = ['pandas', ...versions.map(([name, version]) => `${name}==${version}`)];
  const { requirements } = await needsIn(folder);
  const mlflow = typeof stated.mlflow_version === 'string' ? stated.mlflow_version : undefined;
  if (!namesPackage(requirements, 'mlflow'))
    packages.push(mlflow ? `mlflow-skinny==${mlflow}` : 'mlflow-skinny');
  // These releases import pkg_resources without saying that they need it.
  if (mlflow !== undefined && isBefore(mlflow, '2.12')) packages.push('setuptools<81');

  const savedBy = /^\d+\.\d+/.exec(String(python_function.python_version))?.[0];
  const python = PYTHONS.find((each) => each === savedBy);
  if (savedBy !== undefined && python === undefined)
    log.warn(`The model was saved by Python ${savedBy}, which Tensorlane does not run, so another is used.`);
  const source = { encoding: 'mlflow', versions: Object.fromEntries(versions) };
  return { format: 'mlflow', needs: { ...(await needsIn(folder, packages)), python }, source };
}
