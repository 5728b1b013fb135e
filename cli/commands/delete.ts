import type { Command } from 'commander';
import type { Bucket, ListedObject } from '../../contracts/aws/bucket.ts';
import { capturePrefix } from '../../contracts/aws/bucket-keys.ts';
import { formatBytes, kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { readDescription } from '../../contracts/fleet/model-descriptions.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { importRepository } from '../../gpu-worker/index.ts';
import { type Deployment, type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { wholeNumber } from '../flags/shared.ts';
import { findDependents, type Target } from '../models/dependents.ts';
import {
  checkModelName,
  type DeployedModel,
  isEmpty,
  listVersions,
  parseVersion,
  requireDeployedModel,
  rolloutPlanOf,
  unknownModel,
} from '../models/deployed-model.ts';
import {
  BEING_DELETED,
  type KeptPrefixes,
  listFiles,
  recordKeys,
  removeModel,
  removeVersion,
} from '../models/remove.ts';
import { applyChoice, type Choice, DEFAULT_TIMEOUT_SECONDS } from '../models/switch-version.ts';
import { confirm, counted, isAtTerminal, say, tell } from '../terminal/output.ts';

const { withRollback } = await importRepository();

interface Options extends DeploymentOptions {
  readonly yes?: boolean;
  readonly timeout: number;
}

/** A deletion that has been looked into, and has changed nothing yet. */
interface Deletion {
  /** What goes, such as `4 files, 10 kB`. */
  readonly contents: string;
  /** What happens to the calls. */
  readonly effect?: string;
  /** Why it must not go ahead, each with a remedy. */
  readonly obstacles: readonly string[];
  /** Moves the calls to another version. If that fails, nothing has changed. */
  readonly moveCalls?: () => Promise<void>;
  readonly remove: () => Promise<KeptPrefixes>;
}

export function define(command: Command): void {
  deploymentOptions(command)
    .description('Delete a model or one of its versions, and what the deployment keeps about it.')
    .argument('<name>', 'the model')
    .argument('[version]', 'only this version', parseVersion)
    .option('-y, --yes', 'do not ask first; needed where there is no terminal')
    .option('--timeout <seconds>', 'how long to wait for the workers', wholeNumber, DEFAULT_TIMEOUT_SECONDS)
    .action(run);
}

async function run(name: string, version: number | undefined, options: Options): Promise<void> {
  checkModelName(name);
  const deployment = await findDeployment(options);
  const bucket = deployment.bucket();
  const subject = version === undefined ? name : `${name} version ${version}`;
  let deletion = await planDeletion(bucket, { name, version }, subject, options);
  if (!options.yes) {
    await ask(deletion, subject, deployment);
    // The question may have stood for a long time.
    deletion = await planDeletion(bucket, { name, version }, subject, options);
  }
  await deletion.moveCalls?.();
  const kept = await deletion.remove().catch((cause) => {
    const message = `${messageOf(cause)} Part of ${subject} may be gone. Run the command again to finish.`;
    throw new TensorlaneError(kindOf(cause), message, { cause });
  });
  say(`Deleted ${subject} (${deletion.contents}).`);
  if (kept.length === 0) return;
  tell(
    `The bucket has versioning, so it still holds the deleted files, and bills for them, under ${kept.join(' and ')} ` +
      `in s3://${bucket.name}. A lifecycle rule that expires noncurrent versions removes them for good.`,
  );
}

async function planDeletion(
  bucket: Bucket,
  target: Target,
  subject: string,
  { timeout }: Options,
): Promise<Deletion> {
  const { name, version } = target;
  const deletion = await (version === undefined
    ? planModel(bucket, name, timeout)
    : planVersion(bucket, name, version, timeout));
  const obstacles = [...deletion.obstacles, ...(await findDependents(bucket, target))];
  if (obstacles.length === 0) return deletion;
  throw new TensorlaneError('precondition', `${subject} was not deleted. ${obstacles.join(' ')}`);
}

async function ask({ contents, effect }: Deletion, subject: string, { name }: Deployment): Promise<void> {
  const sentences = [`This deletes ${subject} (${contents}) from ${name}.`, effect].filter(Boolean).join(' ');
  if (!isAtTerminal()) {
    const remedy = 'There is no terminal to ask at, so nothing was deleted. To go ahead, give --yes.';
    throw new TensorlaneError('precondition', `${sentences} ${remedy}`);
  }
  tell(sentences);
  if (!(await confirm('Delete it?'))) throw new TensorlaneError('cancelled', 'Nothing was deleted.');
}

/** It reads neither the model's settings nor its rollout record, so that a model can go even if those are damaged. */
async function planModel(bucket: Bucket, name: string, timeout: number): Promise<Deletion> {
  const files = await listFiles(bucket, name);
  const captures = await bucket.list(capturePrefix(name));
  const obstacles: string[] = [];
  if (files.length === 0) {
    const records = await Promise.all(recordKeys(name).map((key) => bucket.head(key)));
    if (!records.some(Boolean) && captures.length === 0) throw await unknownModel(bucket, name);
    if (await readDescription(bucket, name)) obstacles.push(ELSEWHERE);
  }
  const remove = (): Promise<KeptPrefixes> => removeModel(bucket, name, timeout);
  const captured =
    captures.length > 0 ? `, and ${counted(captures.length, 'file')} of captured requests` : '';
  return {
    contents: describeFiles(files) + captured,
    effect: 'Calls to it will get a 404.',
    obstacles,
    remove,
  };
}

const ELSEWHERE =
  "Its files are not in the deployment's bucket. If the modelRepository or models setting names them, delete them " +
  'there. If they have been deleted already, run "tensorlane wake", and then this command again.';

async function planVersion(
  bucket: Bucket,
  name: string,
  version: number,
  timeout: number,
): Promise<Deletion> {
  const model = await requireDeployedModel(bucket, name);
  const files = await listFiles(bucket, name, version);
  const { versions, record, description } = model;
  const isUnfinished = record.rolledBack[version] !== undefined;
  if (files.length === 0 && !versions.includes(version) && !isUnfinished)
    throw new TensorlaneError(
      'not-found',
      `${name} has no version ${version}. Its versions: ${listVersions(model)}.`,
    );

  const withdraw: Choice = (now) => withRollback(now, version, BEING_DELETED);
  const before = rolloutPlanOf(model);
  const after = rolloutPlanOf({ ...model, versions: versions.filter((each) => each !== version) });
  // With nothing else left, a plan falls back on a canary, or on a version that was rolled back.
  const isProven =
    after.stable !== undefined && after.stable !== before.candidate && !record.rolledBack[after.stable];
  const successor = isProven ? after.stable : undefined;
  const serves = before.stable === version || description?.defaultVersion === version;
  const deletion: Deletion = {
    contents: describeFiles(files),
    obstacles: obstaclesTo(version, model, serves && successor === undefined),
    remove: () => removeVersion(bucket, name, version, timeout),
  };
  if (before.candidate === version) return { ...deletion, effect: 'It is on trial, and the trial ends.' };
  if (!serves || successor === undefined) return deletion;
  return {
    ...deletion,
    effect: `It is serving, so version ${successor} takes its calls first.`,
    moveCalls: async () => tell(await applyChoice(bucket, model, withdraw, successor, timeout)),
  };
}

function obstaclesTo(version: number, model: DeployedModel, isIrreplaceable: boolean): string[] {
  const { found, versions, config, problem } = model;
  const word = shellWord(found.name);
  if (isEmpty(found)) return [ELSEWHERE];
  if (problem !== undefined) return [`Workers change nothing while its settings are wrong: ${problem}`];
  if (versions.length === 1 && versions[0] === version)
    return [`It is the only version. To delete the whole model, run "tensorlane delete ${word}".`];
  const labels = Object.entries(config.labels ?? {}).filter(([, labelled]) => labelled === version);
  return [
    ...labels.map(([label]) => `The label "${label}" names it. Move the label in model.yaml.`),
    ...(isIrreplaceable
      ? [
          `It is serving, and each other version has failed, is on trial or was withdrawn. Choose one with "tensorlane promote ${word} VERSION".`,
        ]
      : []),
  ];
}

function describeFiles(files: readonly ListedObject[]): string {
  return `${counted(files.length, 'file')}, ${formatBytes(files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0))}`;
}
