/** The part of `push` that locks a Python model's packages, and puts the workers' environment in the bucket. */
import { isDeepStrictEqual } from 'node:util';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { hasGpu as typeHasGpu } from '../../contracts/aws/instance-types.ts';
import type { StackOutputs } from '../../contracts/aws/stack-outputs.ts';
import { kindOf, messageOf, TensorlaneError, withFullStop } from '../../contracts/errors.ts';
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
  /** The lock that its CPU lane will use, if it has a lane that may run the model. */
  readonly forLane?: Lock;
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
    // Packages of its own for a GPU are the mark of a text generator, which the lane leaves to workers.
    const suitsLane = options.device !== 'gpu' && needs.gpuDefaults === undefined;
    const hasLane = outputs === undefined || outputs.resources.cpuLane !== undefined;
    const lane = hasLane && suitsLane ? [targetOf(workers.platform, false)] : [];
    const targets = [...(check ? [here] : []), ...others, ...lane, workers];
    const locked = await lockVersion(needs, { directory, targets, relock, progress });
    const forWorkers = locked.locks.at(-1) as Lock;
    tell(
      `Locked Python ${forWorkers.python} and ${counted(forWorkers.wheels.length, 'wheel')} for the workers.`,
    );
    return { ...locked, forWorkers, forLane: lane.length > 0 ? locked.locks.at(-2) : undefined };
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

/** How `push` speaks of one environment. */
interface Audience {
  readonly whose: string;
  readonly unpackers: string;
  /** What follows if it is not published. */
  readonly consequence: string;
}

const WORKERS_BUILD = 'Each new worker builds it from the lock.';
const LANE_DECLINES = 'The CPU lane cannot serve the model, so its calls wake a worker.';

/** Publishes the workers' environment, and the CPU lane's where that is another. */
export async function publishForWorkers(
  bucket: Bucket,
  { forWorkers, forLane, requirements }: LockedModel,
  choice: PublishChoice,
): Promise<void> {
  const isShared = forLane !== undefined && isDeepStrictEqual(forLane, forWorkers);
  await publish(bucket, { lock: forWorkers, requirements }, choice, {
    whose: 'environment',
    unpackers: 'workers',
    consequence: isShared ? `${WORKERS_BUILD} ${LANE_DECLINES}` : WORKERS_BUILD,
  });
  if (forLane === undefined || isShared) return;
  await publish(bucket, { lock: forLane, requirements }, choice, {
    whose: 'environment for a CPU',
    unpackers: 'the CPU lane',
    consequence: LANE_DECLINES,
  });
}

/** A worker can do without a published environment, so only `always` makes a failure stop the push. */
async function publish(
  bucket: Bucket,
  { lock, requirements }: { readonly lock: Lock } & Pick<LockedModel, 'requirements'>,
  choice: PublishChoice,
  { whose, unpackers, consequence }: Audience,
): Promise<void> {
  const transferOf = ({ key, path }: PackedFile): Transfer => ({ key, source: fileSource(path) });
  try {
    if (await hasEnvironment(bucket, lock)) return tell(`Its ${whose} is in the bucket already.`);
    const reason = whyNotPublished(lock, localPlatform(), choice);
    if (reason !== undefined && choice === 'always') throw new TensorlaneError('precondition', reason);
    if (reason !== undefined) return tell(`Its ${whose} is not published: ${reason}. ${consequence}`);
    await publishEnvironment(lock, {
      requirements,
      progress,
      upload: (parts, manifest) => uploadFiles(bucket, [parts.map(transferOf), [transferOf(manifest)]]),
    });
    tell(`Published its ${whose}, for ${unpackers} to unpack.`);
  } catch (cause) {
    const problem = `its ${whose} is not published: ${withFullStop(messageOf(cause))}`;
    if (choice !== 'always') return tell(`warning: ${problem} ${consequence}`);
    throw new TensorlaneError(kindOf(cause), `The model was not uploaded, since ${problem}`, { cause });
  }
}
