/** What `push` adds for a model that has Python in it: the setting that lets its code run, and the lock of its packages. */
import { relative } from 'node:path';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import {
  type FoundModel,
  importModelLoader,
  importRepository,
  type ModelConfig,
} from '../../gpu-worker/index.ts';
import { tell } from '../terminal/output.ts';
import type { LockOptions, PublishChoice } from './environment.ts';
import { mayTurnOn, type UploadPlan, withFile, withNeighbours, withSetting } from './upload.ts';

const { mergeConfigs, readYamlIn } = await importRepository();
const { pythonPlanOf } = await importModelLoader();

export interface PythonPlan {
  readonly plan: UploadPlan;
  readonly config: ModelConfig;
  /** Present for a model that has an environment. */
  publish?(bucket: Bucket, choice: PublishChoice): Promise<void>;
}

/** Gives `plan` and `config` back as they are for a model with no Python. `deployed` is what the bucket has of the model. */
export async function planPython(
  plan: UploadPlan,
  config: ModelConfig,
  deployed: FoundModel,
  options: Pick<LockOptions, 'outputs' | 'check' | 'relock'>,
): Promise<PythonPlan> {
  const { location: directory, files, filename } = plan.version;
  const settings = mergeConfigs(config, await readYamlIn(plan.version));
  const { load } = settings;
  const {
    needs,
    ignoredCode,
    device = settings.device,
  } = await pythonPlanOf(directory, files, {
    filename: filename ?? load?.filename,
    runCode: load?.runCode,
    task: settings.task,
  });

  if (ignoredCode !== undefined && load?.runCode !== false) {
    if (load?.runCode || !(await mayTurnOn('runCode', deployed))) throw notRun(ignoredCode, load?.runCode);
    tell(`Its model.yaml in the bucket gets "load: {run_code: true}", so that ${ignoredCode} runs.`);
    const running = mergeConfigs(config, { load: { runCode: true } });
    return planPython(await withSetting(plan, 'run_code'), running, deployed, options);
  }
  if (needs === undefined) return { plan, config };
  if (process.env.TENSORLANE_PYTHON) {
    tell('warning: TENSORLANE_PYTHON is set, so its packages are not locked.');
    return { plan, config };
  }

  // Imported here, so that the push of any other model never loads what makes environments.
  const { lockModel, publishForWorkers } = await import('./environment.ts');
  const locked = await lockModel(needs, { ...options, directory, device });
  const named = locked.requirements.files.map((path) => relative(directory, path));
  const whole = withNeighbours(
    plan,
    named.filter((path) => !path.startsWith('../')),
  );
  // The worker of `dev` shares this machine's environments, and one with PyTorch takes minutes to pack.
  const { conda, wheels } = locked.forWorkers;
  const isShared =
    options.outputs === undefined && [...conda, ...wheels].some(({ name }) => /^(py)?torch$/.test(name));
  return {
    plan: withFile(whole, locked.file.path, locked.file.text),
    config,
    async publish(bucket, choice) {
      if (!isShared || choice === 'always') await publishForWorkers(bucket, locked, choice);
    },
  };
}

/** SageMaker's archive of a TensorFlow model, once unpacked, has its code beside the version folders, where none is run. */
export function refuseCodeBesideVersions({ files }: FoundModel, { load }: ModelConfig): void {
  if (load?.runCode === false || !files.some(({ path }) => path === 'code/inference.py')) return;
  throw new TensorlaneError(
    'precondition',
    'Nothing was uploaded, since "code/inference.py" lies beside the version folders and would not be run. ' +
      'Move code/ into the version\'s folder, or set "load: {run_code: false}" in model.yaml to go on without it.',
  );
}

function notRun(path: string, wasAskedFor: boolean | undefined): TensorlaneError {
  const remedy = wasAskedFor
    ? 'Remove it, or set "load: {run_code: false}" in model.yaml to serve the model without it.'
    : 'Earlier versions were served without it. In model.yaml, set "load: {run_code: true}" to run it, or false to go on without it.';
  return new TensorlaneError(
    'precondition',
    `Nothing was uploaded, since ${quote(path)} would not be run. ${remedy}`,
  );
}
