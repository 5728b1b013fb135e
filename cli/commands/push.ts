import { createInterface } from 'node:readline/promises';
import { type Command, Option } from 'commander';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { formatBytes, invalid, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelDocs } from '../../contracts/openapi/model-docs.ts';
import { importFileAccess, importModelLoader, importRepository } from '../../gpu-worker/index.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type HubOptions, hubOptions, refuseHubOptions } from '../flags/hub.ts';
import { isFromHub } from '../hub/model-argument.ts';
import { breakingChanges } from '../models/compatibility.ts';
import {
  checkModelName,
  type DeployedModel,
  readDeployedModel,
  rolloutPlanOf,
} from '../models/deployed-model.ts';
import type { PublishChoice } from '../models/environment.ts';
import { planPython, refuseCodeBesideVersions } from '../models/python-code.ts';
import { awaitVersion, NotServed, type WaitOptions, waitOptions } from '../models/switch-version.ts';
import {
  checkUpload,
  configAfter,
  nextVersion,
  planUpload,
  servingDocs,
  uploadVersion,
} from '../models/upload.ts';
import { say, tell } from '../terminal/output.ts';

const { totalBytes } = await importRepository();
const { findModel } = await importModelLoader();
const { isRemote, normalizeLocation } = await importFileAccess();

interface Options extends DeploymentOptions, WaitOptions, HubOptions {
  readonly name?: string;
  readonly check: boolean;
  readonly onBreak?: 'ask' | 'warn' | 'fail';
  readonly dryRun?: boolean;
  readonly relock?: boolean;
  readonly publishEnvironment: PublishChoice;
}

export function define(command: Command): void {
  const onBreak = 'if its signature breaks callers (default: ask at a terminal, else warn)';
  const publish = "whether to upload a Python model's environment; auto leaves out one for a GPU";
  command
    .description('Load and run a model here, upload it as the next version, and wait until it serves.')
    .argument(
      '<model>',
      "an export's folder, a model's file, a folder of versions, whose highest is taken, or hf://ORG/NAME[@REVISION][:FILE]",
    )
    .option('--name <name>', "the model's name (default: that of its folder or file)")
    .addOption(new Option('--on-break <action>', onBreak).choices(['ask', 'warn', 'fail']).conflicts('check'))
    .option('--no-check', 'upload without loading it, for a model that this machine cannot run')
    .option('--dry-run', 'check and compare, and upload nothing')
    .option('--relock', "take the newest versions of a Python model's packages, not those of the last push")
    .addOption(
      new Option('--publish-environment <when>', publish)
        .choices(['auto', 'always', 'never'])
        .default('auto'),
    )
    .action(push);
  waitOptions(deploymentOptions(hubOptions(command)));
}

async function push(path: string, options: Options): Promise<void> {
  const fromHub = isFromHub(path, options);
  if (!fromHub) refuseHubOptions(options);
  const location = fromHub
    ? await (await import('../hub/gather-model.ts')).gatherModel(path, options)
    : normalizeLocation(path);
  if (isRemote(location)) {
    throw invalid('push takes a path on this machine. Between buckets, use aws s3 sync.');
  }
  const local = await findModel(location, options.name);
  const name = checkModelName(options.name ?? local.name);
  const found = await planUpload({ ...local, name });

  const deployment = await findDeployment(options);
  const bucket = deployment.bucket();
  const deployed = await readDeployedModel(bucket, name);
  refuseUnnumbered(deployed);
  const given = await configAfter(found, deployed.found);
  refuseCodeBesideVersions(local, given);
  const python = await planPython(found, given, deployed.found, { ...options, outputs: deployment.outputs });
  const { config } = python;
  let { plan } = python;
  const first = nextVersion(deployed);
  if (options.check) {
    const numbered = { ...plan, version: { ...plan.version, version: first } };
    const { docs, needed } = await checkUpload(numbered, { model: deployed.found, config });
    plan = needed;
    reportCheck(docs);
    await compare(bucket, deployed, docs, options);
  }

  const files = [...plan.version.files, ...plan.beside.files];
  const contents = `${files.length} ${files.length === 1 ? 'file' : 'files'} (${formatBytes(totalBytes(files))})`;
  if (options.dryRun) return say(`Would upload ${contents} as ${name} version ${first}.`);
  // A worker that sees the version must find its environment.
  await python.publish?.(bucket, options.publishEnvironment);
  const version = await uploadVersion(bucket, name, first, plan);
  const uploaded = `Uploaded ${contents} as ${name} version ${version}.`;
  const versions = [version, ...deployed.versions];
  const { stable, wanted } = rolloutPlanOf({ ...deployed, config, versions });
  if (!wanted.has(version))
    return say(`${uploaded} It is not served until its settings list it under versions.`);
  if (!options.wait) return say(uploaded);
  tell(uploaded);
  const awaited = { name, version, asDefault: stable === version, before: deployed.description };
  try {
    say(await awaitVersion(bucket, awaited, options.timeout));
  } catch (cause) {
    if (!(cause instanceof NotServed)) throw cause;
    const message = `A worker cannot serve ${name} version ${version}, so calls go where they did: ${cause.message}`;
    throw new TensorlaneError('precondition', message, { cause });
  }
}

/** Version folders would hide files that lie directly in the model's folder, and leave nothing to go back to. */
function refuseUnnumbered({ found: { location, versions } }: DeployedModel): void {
  if (versions[0]?.location !== location) return;
  const message = `${location}/ holds a model with no version folder. Copy its files to ${location}/1/, then push again.`;
  throw new TensorlaneError('precondition', message);
}

function reportCheck({ format, signatures, defaultSignature }: ModelDocs): void {
  const usual = signatures.find(({ name }) => name === defaultSignature) ?? signatures[0];
  if (usual?.example?.tried) tell(`Checked: it loads (${format}), and answers a made-up request.`);
  else
    tell(`warning: it loads (${format}), but was not run. ${usual?.problem ?? 'A run changes its state.'}`);
}

async function compare(bucket: Bucket, old: DeployedModel, docs: ModelDocs, options: Options): Promise<void> {
  const action = options.onBreak ?? (process.stdin.isTTY && process.stderr.isTTY ? 'ask' : 'warn');
  const serving = await servingDocs(bucket, old).catch((cause) => {
    const message = `cannot compare it with the version now serving: ${messageOf(cause)}`;
    if (action === 'fail')
      throw new TensorlaneError('precondition', `Nothing was uploaded: ${message}`, { cause });
    tell(`warning: ${message}`);
  });
  if (!serving) return;
  const changes = breakingChanges(serving, docs);
  if (changes.length === 0) return tell(`It takes and gives what version ${serving.version} does.`);
  tell(`warning: this may break callers of ${serving.name} version ${serving.version}:`);
  for (const text of changes) tell(`  - ${text}`);
  if (action === 'warn' || (action === 'ask' && (options.dryRun || (await confirm('Push it anyway?')))))
    return;
  throw new TensorlaneError('precondition', 'Nothing was uploaded. To push it anyway, give --on-break warn.');
}

async function confirm(question: string): Promise<boolean> {
  process.stderr.write(`${question} [y/N] `);
  for await (const line of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(line.trim());
  return false;
}
