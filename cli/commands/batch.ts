import { randomUUID } from 'node:crypto';
import { basename, dirname, extname } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { invalid, quote, TensorlaneError } from '../../contracts/errors.ts';
import { dataPrefix, dropKey, isIgnoredFile, modelPrefix } from '../../contracts/jobs/keys.ts';
import { optionsMetadata } from '../../contracts/jobs/messages.ts';
import type { JobOptions, JobRecord } from '../../contracts/jobs/record.ts';
import { JobStore } from '../../contracts/jobs/store.ts';
import { importFileAccess } from '../../gpu-worker/index.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type FoundFile, type FoundFiles, findFiles, type Transfer, uploadFiles } from '../files.ts';
import { type HubOptions, hubOptions } from '../flags/hub.ts';
import { type ModelChoiceOptions, modelChoiceOptions } from '../flags/shared.ts';
import { localModels } from '../hub/model-argument.ts';
import { followJob, OUTPUT_HELP, openOutput } from '../jobs.ts';

const { bufferSource, partitionsOf } = await importFileAccess();

interface BatchOptions extends DeploymentOptions, Submission {
  readonly wait?: boolean;
  readonly output?: string;
}

export function define(command: Command): void {
  command
    .description(
      'Upload a file or a folder as one batch job, and print its id. With --wait, fetch its results.',
    )
    .requiredOption('--data <path>', 'a file or a folder, on this machine or as an s3:// URL')
    .option(
      '--model-name <name>',
      "a deployed model; with --model-location, the name to file the job under (default: its folder's)",
    )
    .option(
      '--model-location <path>',
      'a model for this job alone, which never takes live calls: a path, s3:// or hf://',
    )
    .option(
      '--name <name>',
      "the job's name, which replaces an earlier job of that name (default: the data's)",
    )
    .option(
      '--max-failed-percent <percent>',
      'fail the job if it loses more than this share of its data, in bad records and unreadable files (default: 100)',
      parsePercent,
    )
    .option('--wait', 'show progress until the job ends, then fetch the results')
    .addOption(new Option('-o, --output <path>', `${OUTPUT_HELP}; implies --wait`).implies({ wait: true }));
  modelChoiceOptions(command);
  hubOptions(command);
  deploymentOptions(command);
  command.action(async (options: BatchOptions) => {
    const store = new JobStore((await findDeployment(options)).bucket());
    const output = await openOutput(options.output, store.bucket, options.data);
    const job = await submitJob(store, options);
    if (options.wait) return followJob(store, job, output);
    process.stdout.write(`${job.id}\n`);
    process.stderr.write(`Follow it, and fetch its results: tensorlane jobs wait ${job.id}\n`);
  });
}

function parsePercent(text: string): number {
  const percent = /^\d*\.?\d+%?$/.test(text) ? Number.parseFloat(text) : Number.NaN;
  if (percent <= 100) return percent;
  throw new InvalidArgumentError('It must be a number from 0 to 100, such as 0.5.');
}

interface Submission extends ModelChoiceOptions, HubOptions {
  readonly data: string;
  readonly name?: string;
  readonly modelName?: string;
  readonly modelLocation?: string;
  readonly maxFailedPercent?: number;
}

/** Uploads what the job needs, and last of all the object in the drop folder that starts it. */
async function submitJob(store: JobStore, request: Submission): Promise<JobRecord> {
  const { bucket } = store;
  const { modelVersion: version, label, signature, maxFailedPercent } = request;
  const data = await findFiles('--data', request.data, bucket);
  const [modelLocation] = await localModels(
    request.modelLocation === undefined ? [] : [request.modelLocation],
    request,
  );
  const model =
    modelLocation === undefined ? undefined : await findFiles('--model-location', modelLocation, bucket);
  const files = data.files.filter(({ path }) => !data.folder || !isIgnoredFile(path));
  const [first] = files;
  if (first === undefined) throw invalid(`--data ${quote(request.data, 200)} holds no data files.`);
  if (model?.files.length === 0) throw invalid(`--model-location ${quote(model.location, 200)} is empty.`);
  const modelName = modelNameOf(request.modelName, model);
  const key = dropKey(modelName, checked('--name', request.name ?? basename(data.location)));

  const submission = randomUUID();
  const privateModel = model && (model.folder ? '' : model.files[0]?.path);
  const options: JobOptions = {
    submission,
    folder: data.folder || undefined,
    partitionPath: partitionFoldersOf(data),
    privateModel,
    version,
    label,
    signature,
    maxFailedPercent,
  };
  const note = `This object stands for the files under ${dataPrefix(submission)}, which are one job.\n`;
  const source = data.folder ? bufferSource(key, Buffer.from(note)) : first.source;
  const under = (prefix: string, found: readonly FoundFile[] = []): Transfer[] =>
    found.map(({ path, source }) => ({ key: prefix + path, source }));
  await uploadFiles(bucket, [
    [
      ...under(modelPrefix(submission), model?.files),
      ...under(dataPrefix(submission), data.folder ? files : []),
    ],
    [{ key, source, options: { Metadata: optionsMetadata(options) } }],
  ]);

  // A worker would record the job too, but none may be awake, and it should be listed and cancellable now.
  const record = (await store.claim(key))?.record;
  if (record?.options?.submission === submission) return record;
  const message = `Another upload to ${quote(key, 200)} replaced this one. Choose another --name.`;
  throw new TensorlaneError('conflict', message);
}

/** The data's `key=value` folders. The rest of its local path is not sent. */
function partitionFoldersOf({ location, folder }: FoundFiles): string | undefined {
  const folders = (folder ? location : dirname(location)).split('/').map((name) => `${name}/`);
  return folders.filter((name) => partitionsOf(name) !== undefined).join('') || undefined;
}

function modelNameOf(given: string | undefined, model: FoundFiles | undefined): string {
  if (given !== undefined) return checked('--model-name', given);
  if (model === undefined) {
    throw invalid('Give --model-name for a deployed model, or --model-location for one of your own.');
  }
  let { location } = model;
  if (!model.folder && !/^(saved_)?model\./.test(basename(location)))
    return checked('--model-name', basename(location, extname(location)));
  if (!model.folder) location = dirname(location);
  if (/^\d+$/.test(basename(location))) location = dirname(location);
  return checked('--model-name', basename(location));
}

function checked(flag: '--name' | '--model-name', name: string): string {
  if (flag === '--model-name' && name.includes('/')) {
    throw invalid(
      `--model-name is ${quote(name)}, but a name has no slash. For a path, use --model-location.`,
    );
  }
  if (isIgnoredFile(name) || name.split('/').includes('')) {
    throw invalid(`The drop folder passes over ${quote(name)}, as hidden or empty. Give another ${flag}.`);
  }
  return name;
}
