import { createInterface } from 'node:readline/promises';
import { type Command, Option } from 'commander';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { formatBytes, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelDocs } from '../../contracts/openapi/model-docs.ts';
import { findModel } from '../../gpu-worker/repository/open-model.ts';
import { isRemote, normalizeLocation } from '../../gpu-worker/repository/stores/open-store.ts';
import { totalBytes } from '../../gpu-worker/repository/stores/store.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { awaitVersion, NotServed, type WaitOptions, waitOptions } from '../models/await-version.ts';
import { checkShipment, servingDocs } from '../models/check-upload.ts';
import { breaksBetween } from '../models/compatibility.ts';
import { checkModelName, type DeployedModel, planOf, readDeployedModel } from '../models/deployed-model.ts';
import { say, tell } from '../models/output.ts';
import { nextVersion, uploadShipment } from '../models/upload.ts';
import { configAfter, shipmentOf } from '../models/upload-plan.ts';

interface Options extends DeploymentOptions, WaitOptions {
  readonly name?: string;
  readonly check: boolean;
  readonly onBreak?: 'ask' | 'warn' | 'fail';
  readonly dryRun?: boolean;
}

export function define(command: Command): void {
  command
    .description('Load and run a model here, upload it as the next version, and wait until it serves.')
    .argument(
      '<model>',
      "an export's folder, a model's file, or a folder of versions, whose highest is taken",
    )
    .option('--name <name>', "the model's name (default: that of its folder or file)")
    .addOption(
      new Option(
        '--on-break <action>',
        'if its signature breaks callers (default: ask at a terminal, else warn)',
      )
        .choices(['ask', 'warn', 'fail'])
        .conflicts('check'),
    )
    .option('--no-check', 'upload without loading it, for a model that this machine cannot run')
    .option('--dry-run', 'check and compare, and upload nothing')
    .action(push);
  waitOptions(deploymentOptions(command));
}

async function push(path: string, options: Options): Promise<void> {
  const location = normalizeLocation(path);
  if (isRemote(location)) {
    throw new TensorlaneError(
      'invalid',
      'push takes a path on this machine. Between buckets, use aws s3 sync.',
    );
  }
  const local = await findModel(location, options.name);
  const name = checkModelName(options.name ?? local.name);
  let shipment = await shipmentOf({ ...local, name });

  const bucket = (await findDeployment(options)).bucket();
  const deployed = await readDeployedModel(bucket, name);
  refuseUnnumbered(deployed);
  const config = await configAfter(shipment, deployed.found);
  const first = nextVersion(deployed);
  if (options.check) {
    const numbered = { ...shipment, version: { ...shipment.version, version: first } };
    const { docs, needed } = await checkShipment(numbered, { model: deployed.found, config });
    shipment = needed;
    reportCheck(docs);
    await compare(bucket, deployed, docs, options);
  }

  const files = [...shipment.version.files, ...shipment.beside.files];
  const cargo = `${files.length} ${files.length === 1 ? 'file' : 'files'} (${formatBytes(totalBytes(files))})`;
  if (options.dryRun) return say(`Would upload ${cargo} as ${name} version ${first}.`);
  const version = await uploadShipment(bucket, name, first, shipment);
  const uploaded = `Uploaded ${cargo} as ${name} version ${version}.`;
  const { stable, wanted } = planOf({ ...deployed, config, versions: [version, ...deployed.versions] });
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
  throw new TensorlaneError(
    'precondition',
    `${location}/ holds a model with no version folder. Copy its files to ${location}/1/, then push again.`,
  );
}

function reportCheck({ format, signatures, defaultSignature }: ModelDocs): void {
  const usual = signatures.find(({ name }) => name === defaultSignature) ?? signatures[0];
  if (usual?.example?.tried) tell(`Checked: it loads (${format}), and answers a made-up request.`);
  else
    tell(`warning: it loads (${format}), but was not run. ${usual?.problem ?? 'A run changes its state.'}`);
}

async function compare(
  bucket: Bucket,
  deployed: DeployedModel,
  docs: ModelDocs,
  options: Options,
): Promise<void> {
  const action = options.onBreak ?? (process.stdin.isTTY && process.stderr.isTTY ? 'ask' : 'warn');
  const serving = await servingDocs(bucket, deployed).catch((cause) => {
    const message = `cannot compare it with the version now serving: ${messageOf(cause)}`;
    if (action === 'fail')
      throw new TensorlaneError('precondition', `Nothing was uploaded: ${message}`, { cause });
    tell(`warning: ${message}`);
  });
  if (!serving) return;
  const breaks = breaksBetween(serving, docs);
  if (breaks.length === 0) return tell(`It takes and gives what version ${serving.version} does.`);
  tell(`warning: this may break callers of ${serving.name} version ${serving.version}:`);
  for (const text of breaks) tell(`  - ${text}`);
  if (action === 'warn' || (action === 'ask' && (options.dryRun || (await confirm('Push it anyway?')))))
    return;
  throw new TensorlaneError('precondition', 'Nothing was uploaded. To push it anyway, give --on-break warn.');
}

async function confirm(question: string): Promise<boolean> {
  process.stderr.write(`${question} [y/N] `);
  for await (const line of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(line.trim());
  return false;
}
