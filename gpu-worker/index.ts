/**
 * All that the command line may use of the worker.
 *
 * Whatever this file exports directly is loaded by every command that imports it, and stays in `serve`'s supervisor process.
 * So it exports little but types. The code comes in groups, from the `import...` functions, which a command's modules await at
 * their top level. A large group is listed in a file of `app/exports/`, since each `import()` splits the bundle further.
 */

// The settings of `serve`.

export type { TfServingSettings, WorkerSettings } from './app/settings.ts';
export type { Logger, LogSettings } from './platform/log.ts';
export type { NamedModel } from './repository/discovery.ts';
export type { RepositorySettings } from './repository/repository.ts';

// A model repository's layout, settings and rollouts.

export type { ListedModel } from './backends/generation/fit.ts';
export type { ModelConfig } from './config/model-config.ts';
export type { IndexEntry } from './protocols/open-inference/control.ts';
export type { ExportedVersion } from './repository/export/export-folder.ts';
export type { FoundModel, FoundVersion } from './repository/layout.ts';
export type { LoadOrder } from './repository/load-version.ts';
export type { Plan } from './repository/rollout/plan.ts';
export type { RolloutRecord } from './repository/rollout/record.ts';
export type { S3Address } from './repository/stores/s3-store.ts';
export type { StoredFile } from './repository/stores/store.ts';

// A Python model's packages.

export type { PackedFile } from './platform/python/archive.ts';
export type { Lock, Target } from './platform/python/lock.ts';
export type { LockedVersion } from './platform/python/publish.ts';
export type { PythonNeeds } from './platform/python/requirements.ts';

// Data files, and the signatures that they are read for.

export type { BatchSettings } from './config/batch-settings.ts';
export type { ByteSource, Chunks } from './datasets/byte-source.ts';
export type { Layout, ShardSummary } from './datasets/layout.ts';
export type { InputRecord } from './datasets/records.ts';
export type { Part } from './datasets/scoring/join-results.ts';
export type { ReadyRecord, ScoringModel } from './datasets/scoring/run-records.ts';
export type { ByteSink } from './datasets/scoring/score-shard.ts';
export type { Split } from './datasets/split.ts';
export type { Signature } from './tensor/signature.ts';
export { formatShape } from './tensor/tensor.ts';

/** For `serve`. The supervisor starts the serving process, and loads no runtime itself. */
export async function importSupervisor() {
  const { supervise } = await import('./app/supervisor.ts');
  return { supervise };
}

/** For `dev`, which copies models into its bucket and drains the dead-letter queue. */
export async function importDevSupport() {
  const { holdsModel } = await import('./backends/load-model.ts');
  const { consumeQueue } = await import('./fleet/consume-queue.ts');
  const { createLogger } = await import('./platform/log.ts');
  return { holdsModel, consumeQueue, createLogger };
}

/** For `doctor`. */
export async function importDoctor() {
  const { diagnose } = await import('./app/doctor/diagnose.ts');
  const { RUNTIME_NAMES } = await import('./app/doctor/runtimes.ts');
  return { diagnose, RUNTIME_NAMES };
}

/** For `runtimes`. */
export const importRuntimeFetchers = () => import('./platform/runtimes/fetchers.ts');

/** Lists models, reads their settings, and plans and records their rollouts, without loading any. */
export const importRepository = () => import('./app/exports/repository.ts');

/** Loads one version of a model in this process, with its warnings on stderr. The caller closes it. */
export const importModelLoader = () => import('./app/exports/model-loader.ts');

/** For `push`, which locks a Python model's packages and publishes its environment. */
export const importPythonEnvironments = () => import('./app/exports/python.ts');

/** Locks between processes, for a download that two commands may want at once, and on the exports that they use. */
export async function importLocks() {
  const { exclusively, heldEntries, keepEntry } = await import('./platform/python/cache.ts');
  return { exclusively, heldEntries, keepEntry };
}

/** For `push` and for Hugging Face models: exports a version to ONNX, where that gives the same answers. */
export const importExporter = () => import('./repository/export/export-version.ts');

/** For `push`, which refuses a text generator that the workers cannot hold. */
export const importGeneratorFit = () => import('./backends/generation/fit.ts');

/** Reads the files and settings of a model on this machine, without the AWS SDK. */
export const importModelFiles = () => import('./app/exports/model-files.ts');

/** Finds, reads and uploads files, on disk and in S3. */
export const importFileAccess = () => import('./app/exports/file-access.ts');

/** Splits a data file into shards, and scores each as a batch job does, or writes its records as requests. */
export const importScoring = () => import('./app/exports/scoring.ts');
