/** The part of `push` that locks a Python model's packages, and puts the workers' environment in the bucket. */
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { hasGpu as typeHasGpu } from '../../contracts/aws/instance-types.ts';
import type { StackOutputs } from '../../contracts/aws/stack-outputs.ts';
import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import {
  importFileAccess,
  importPythonEnvironments,
  type Lock,
  type LockedVersion,
  type PackedFile,
  type PythonNeeds,
  type Target,
} from '../../gpu-worker/index.ts';
import { type Transfer, uploadFiles } from '../files.ts';
import { counted, terminalProgress as progress, tell } from '../terminal/output.ts';

const { fileSource } = await importFileAccess();
const { hasCuda, hasEnvironment, hasGpu, localPlatform, lockVersion, publishEnvironment } =
  await importPythonEnvironments();

export type PublishChoice = 'auto' | 'always' | 'never';

export interface LockOptions {
  /** The version's folder. */
  readonly directory: string;
  /** Absent for `dev`, whose worker runs on this machine. */
  readonly outputs?: StackOutputs;
  /** The model's own setting. */
  readonly device?: string;
  /** Whether this machine is to load the model. */
  readonly check: boolean;
  readonly relock?: boolean;
}

export interface LockedModel extends LockedVersion {
  /** The lock that the deployment's workers will use. */
  readonly forWorkers: Lock;
}

/** Locks for workers with a GPU and with none, so that the version outlasts a change of instance type. */
export async function lockModel(needs: PythonNeeds, options: LockOptions): Promise<LockedModel> {
  const { directory, outputs, check, relock = false } = options;
  const targetOf = (platform: Target['platform'], gpu: boolean): Target => ({
    platform,
    device: gpu && options.device !== 'cpu' ? 'gpu' : 'cpu',
  });
  try {
    const here = targetOf(localPlatform(), process.env.TENSORLANE_CUDA !== '0' && (await hasGpu()));
    const workers = outputs ? targetOf('linux-x64', outputs.resources.instanceTypes.some(typeHasGpu)) : here;
    const others = [targetOf('linux-x64', false), targetOf('linux-x64', true)];
    const targets = [...(check ? [here] : []), ...others, workers];
    const locked = await lockVersion(needs, { directory, targets, relock, progress });
    const forWorkers = locked.locks.at(-1) as Lock;
    tell(
      `Locked Python ${forWorkers.python} and ${counted(forWorkers.wheels.length, 'wheel')} for the workers.`,
    );
    return { ...locked, forWorkers };
  } catch (cause) {
    throw new TensorlaneError(kindOf(cause), `Nothing was uploaded. ${messageOf(cause)}`, { cause });
  }
}

/** Why an environment is left for each worker to build, if it is. `platform` is this machine's. */
export function whyNotPublished(lock: Lock, platform: string, choice: PublishChoice): string | undefined {
  if (choice === 'never') return '--publish-environment is never';
  if (lock.platform !== platform) return `it must be built on ${lock.platform}, and this is ${platform}`;
  if (choice === 'auto' && hasCuda(lock)) {
    return "NVIDIA's libraries make it gigabytes (on a fast line, give --publish-environment always)";
  }
  return undefined;
}

/** A worker can do without a published environment, so only `always` makes a failure stop the push. */
export async function publishForWorkers(
  bucket: Bucket,
  { forWorkers: lock, requirements }: LockedModel,
  choice: PublishChoice,
): Promise<void> {
  const transferOf = ({ key, path }: PackedFile): Transfer => ({ key, source: fileSource(path) });
  const consequence = 'Each new worker builds it from the lock.';
  try {
    if (await hasEnvironment(bucket, lock)) return tell('Its environment is in the bucket already.');
    const reason = whyNotPublished(lock, localPlatform(), choice);
    if (reason !== undefined && choice === 'always') throw new TensorlaneError('precondition', reason);
    if (reason !== undefined) return tell(`Its environment is not published: ${reason}. ${consequence}`);
    await publishEnvironment(lock, {
      requirements,
      progress,
      upload: (parts, manifest) => uploadFiles(bucket, [parts.map(transferOf), [transferOf(manifest)]]),
    });
    tell('Published its environment, for workers to unpack.');
  } catch (cause) {
    const problem = `its environment is not published: ${messageOf(cause).replace(/\.?$/, '.')}`;
    if (choice !== 'always') return tell(`warning: ${problem} ${consequence}`);
    throw new TensorlaneError(kindOf(cause), `The model was not uploaded, since ${problem}`, { cause });
  }
}
