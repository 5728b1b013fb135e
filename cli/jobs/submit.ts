import { randomUUID } from 'node:crypto';
import { basename, dirname, extname } from 'node:path';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { dataPrefix, dropKey, isIgnoredFile, modelPrefix } from '../../contracts/jobs/keys.ts';
import { optionsMetadata } from '../../contracts/jobs/messages.ts';
import type { JobOptions, JobRecord } from '../../contracts/jobs/record.ts';
import type { JobStore } from '../../contracts/jobs/store.ts';
import { importFileAccess } from '../../gpu-worker/index.ts';
import { type FoundFiles, findFiles } from '../files/find.ts';
import { uploadFiles } from '../files/upload.ts';
import type { ModelChoiceOptions } from '../flags/shared.ts';

const { bufferSource, partitionsOf } = await importFileAccess();

export interface Submission extends ModelChoiceOptions {
  readonly data: string;
  readonly name?: string;
  readonly modelName?: string;
  readonly modelLocation?: string;
  readonly maxFailedPercent?: number;
}

/** Uploads what the job needs, and last of all the object in the drop folder that starts it. */
export async function submitJob(store: JobStore, request: Submission): Promise<JobRecord> {
  const { bucket } = store;
  const { modelLocation, modelVersion: version, label, signature, maxFailedPercent } = request;
  const data = await findFiles('--data', request.data, bucket);
  const model =
    modelLocation === undefined ? undefined : await findFiles('--model-location', modelLocation, bucket);
  const files = data.files.filter(({ path }) => !data.folder || !isIgnoredFile(path));
  const [first] = files;
  if (first === undefined)
    throw new TensorlaneError('invalid', `--data ${quote(request.data, 200)} holds no data files.`);
  if (model?.files.length === 0)
    throw new TensorlaneError('invalid', `--model-location ${quote(model.location, 200)} is empty.`);
  const key = dropKey(
    modelNameOf(request.modelName, model),
    checked('--name', request.name ?? basename(data.location)),
  );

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
  await uploadFiles(bucket, [
    [
      ...(model?.files ?? []).map(({ path, source }) => ({ key: modelPrefix(submission) + path, source })),
      ...(data.folder ? files : []).map(({ path, source }) => ({
        key: dataPrefix(submission) + path,
        source,
      })),
    ],
    [{ key, source, options: { Metadata: optionsMetadata(options) } }],
  ]);

  // A worker would record the job too, but none may be awake, and it should be listed and cancellable now.
  const record = (await store.claim(key))?.record;
  if (record?.options?.submission === submission) return record;
  throw new TensorlaneError(
    'conflict',
    `Another upload to ${quote(key, 200)} replaced this one. Choose another --name.`,
  );
}

/** The data's `key=value` folders. The rest of its local path is not sent. */
function partitionFoldersOf({ location, folder }: FoundFiles): string | undefined {
  const folders = (folder ? location : dirname(location)).split('/').map((name) => `${name}/`);
  return folders.filter((name) => partitionsOf(name) !== undefined).join('') || undefined;
}

function modelNameOf(given: string | undefined, model: FoundFiles | undefined): string {
  if (given !== undefined) return checked('--model-name', given);
  if (model === undefined) {
    throw new TensorlaneError(
      'invalid',
      'Give --model-name for a deployed model, or --model-location for one of your own.',
    );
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
    throw new TensorlaneError(
      'invalid',
      `--model-name is ${quote(name)}, but a name has no slash. For a path, use --model-location.`,
    );
  }
  if (isIgnoredFile(name) || name.split('/').includes('')) {
    throw new TensorlaneError(
      'invalid',
      `The drop folder passes over ${quote(name)}, as hidden or empty. Give another ${flag}.`,
    );
  }
  return name;
}
