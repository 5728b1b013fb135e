/** Stands before each load in the CPU lane: it refuses a version that does not fit, and makes room on the disk for one that does. */
import { existsSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import type { Bucket } from '../../../contracts/aws/bucket.ts';
import { kindOf, messageOf, TensorlaneError, withFullStop } from '../../../contracts/errors.ts';
import type { LaneNeeds, Unfit } from '../../../contracts/fleet/lane.ts';
import type { Candidate } from '../../backends/backend.ts';
import { type HostCrash, lastHostCrash } from '../../backends/host/host-process.ts';
import { detectModel } from '../../backends/load-model.ts';
import { huggingFaceBackend } from '../../backends/python/hugging-face/hugging-face-backend.ts';
import { readTask } from '../../backends/python/hugging-face/repository.ts';
import { type ModelConfig, mergeConfigs } from '../../config/model-config.ts';
import type { Logger } from '../../platform/log.ts';
import { environmentsPath, trim } from '../../platform/python/cache.ts';
import { idOf, LOCK_FILE, localTarget, nameOf, readLockFile } from '../../platform/python/lock.ts';
import { UnpublishedEnvironment } from '../../platform/python/published-only.ts';
import type { FoundVersion } from '../../repository/layout.ts';
import type { LoadOrder } from '../../repository/load-version.ts';
import { readYamlIn, stepsOf } from '../../repository/read-config.ts';
import type { Repository } from '../../repository/repository.ts';
import { DiskCache } from '../../repository/stores/disk-cache.ts';
import { storeOf } from '../../repository/stores/open-store.ts';
import { type StoredFile, totalBytes } from '../../repository/stores/store.ts';
import type { Servable } from '../../servable/servable.ts';
import { type Footprint, needsOf, type Room, whyTooLarge } from './fit.ts';

const GPU_ONLY: Unfit = { kind: 'gpu-only', reason: 'Its model.yaml says "device: gpu".' };
const GENERATES_TEXT: Unfit = { kind: 'generates-text', reason: 'It generates text, which only workers do.' };

/** The files of a Hugging Face repository that `readTask` goes by. */
const TELLS_TASK = /(^|\/)(config\w*\.json|modules\.json|README\.md)$/;

/** The lane's work on one model for one event. Loads fill it in, whichever part of the engine asks for them. */
export interface Attempt {
  /** The model and an ensemble's steps, which must all fit together. */
  readonly names: readonly string[];
  unfit?: Unfit;
  /** What they were found to need, if that was too much. */
  needs?: LaneNeeds;
  hasLoaded?: boolean;
}

export interface AdmissionContext {
  readonly bucket: Bucket;
  readonly room: Room;
  readonly log: Logger;
  readonly repository: () => Repository;
}

interface Resident extends Footprint {
  readonly loadMs: number;
}

export class Admission {
  readonly cache: DiskCache = new DiskCache();
  private attempt: Attempt = { names: [] };
  private readonly residents = new Map<Servable, Resident>();
  /** The models that have been asked for, the least recent first. */
  private readonly used = new Set<string>();
  /** With one download at a time, the free space on the disk is all that the next one has to know. */
  private readonly oneAtATime: LimitFunction = pLimit(1);

  constructor(private readonly context: AdmissionContext) {}

  begin(names: readonly string[]): Attempt {
    for (const name of names) {
      this.used.delete(name);
      this.used.add(name);
    }
    this.attempt = { names };
    return this.attempt;
  }

  /** What the loaded versions of these models take, and how long they took to load. */
  measure(names: readonly string[]): { needs: LaneNeeds; loadMs: number } {
    const residents = this.residentsOf(names);
    return {
      needs: needsOf(residents),
      loadMs: Math.round(residents.reduce((sum, each) => sum + each.loadMs, 0)),
    };
  }

  /** The repository's `aroundLoad`. */
  async load(order: LoadOrder, load: () => Promise<Servable>): Promise<Servable> {
    const { attempt } = this;
    const crashBefore = lastHostCrash();
    attempt.hasLoaded = true;
    try {
      // An ensemble holds nothing itself, and its load waits for those of its steps.
      return await (stepsOf(order.config) ? load() : this.oneAtATime(() => this.admit(order, load, attempt)));
    } catch (error) {
      attempt.unfit ??= crashSince(crashBefore) ?? (stepsOf(order.config) ? undefined : limitBehind(error));
      if (attempt.unfit === undefined) throw withAdvice(error);
      // The load is then given up and not failed, so that no older version stands in for one that a worker can serve.
      this.context.repository().reset(order.model.name);
      throw error;
    }
  }

  private async admit(order: LoadOrder, load: () => Promise<Servable>, attempt: Attempt): Promise<Servable> {
    const { version } = order;
    const refuse = (unfit: Unfit | undefined): void => {
      attempt.unfit ??= unfit;
      if (attempt.unfit !== undefined) throw new TensorlaneError('precondition', attempt.unfit.reason);
    };
    // Once one version is refused, the loads that waited behind it must end with no further work.
    refuse(attempt.unfit);
    const startedAt = performance.now();
    const { device, memoryBytes, load: options } = mergeConfigs(order.config, await readYamlIn(version));
    const candidate = detectModel(version.files, {
      ...options,
      filename: version.filename ?? options?.filename,
    });
    refuse(device === 'gpu' ? GPU_ONLY : undefined);
    refuse(candidate && (await this.generatesText(candidate, version, options)) ? GENERATES_TEXT : undefined);

    const fileBytes = totalBytes(candidate?.files ?? version.files);
    const footprint: Footprint = {
      memoryBytes: memoryBytes ?? candidate?.memory.hostBytes ?? fileBytes,
      fileBytes,
      environment: await this.environmentOf(version),
    };
    await this.context.repository().freed();
    const needs = needsOf([...this.residentsOf(attempt.names), footprint]);
    const tooLarge = whyTooLarge(needs, this.context.room);
    if (tooLarge !== undefined) attempt.needs = needs;
    refuse(tooLarge);
    await this.makeRoomOnDisk(footprint, attempt);

    const servable = await load();
    const unfit = whyNotRun(servable);
    if (unfit !== undefined) await servable.close();
    refuse(unfit);
    this.residents.set(servable, { ...footprint, loadMs: performance.now() - startedAt });
    servable.onClose(() => this.residents.delete(servable));
    return servable;
  }

  private residentsOf(names: readonly string[]): Resident[] {
    return [...this.residents].flatMap(([{ name }, resident]) => (names.includes(name) ? [resident] : []));
  }

  /** Tells a generator before its weights are fetched. */
  private async generatesText(
    { backend, path, files }: Candidate<StoredFile>,
    { location }: FoundVersion,
    options: ModelConfig['load'],
  ): Promise<boolean> {
    if (backend !== huggingFaceBackend.name) return backend === 'gguf';
    const telling = files.filter((file) => TELLS_TASK.test(file.path));
    const { directory, release } = await (await storeOf(location)).checkOut(location, telling, this.cache);
    return (await readTask(join(directory, path), options).finally(release)) === 'text-generation';
  }

  /** The published environment that the version's lock names. Whether the version needs one shows only as it loads. */
  private async environmentOf({ location, files }: FoundVersion): Promise<Footprint['environment']> {
    const lockFiles = files.filter(({ path }) => path === LOCK_FILE);
    if (lockFiles.length === 0) return undefined;
    const { directory, release } = await (await storeOf(location)).checkOut(location, lockFiles, this.cache);
    const lock = (await readLockFile(directory).finally(release))?.locks[nameOf(localTarget('cpu'))];
    if (lock === undefined) return undefined;
    const { publishedSizes } = await import('../../platform/python/archive.ts');
    const sizes = await publishedSizes(this.context.bucket, idOf(lock)).catch((cause: unknown) => {
      throw new TensorlaneError('unavailable', `Cannot read its Python environment: ${messageOf(cause)}`, {
        cause,
      });
    });
    return sizes && { id: idOf(lock), ...sizes };
  }

  /** Deletes what no loaded model uses, and then evicts the least recently used models, until the files have room. */
  private async makeRoomOnDisk({ environment, ...own }: Footprint, { names }: Attempt): Promise<void> {
    const { log, repository } = this.context;
    const hasRoom = async (): Promise<boolean> => {
      const isThere = environment !== undefined && existsSync(environmentsPath(environment.id));
      const { bavail, bsize } = await statfs(tmpdir());
      return needsOf([isThere ? own : { ...own, environment }]).diskBytes <= bavail * bsize;
    };
    const evictable = [...this.used].filter(
      (name) => !names.includes(name) && this.residentsOf([name]).length > 0,
    );
    while (!(await hasRoom())) {
      await this.cache.clear();
      if (existsSync(environmentsPath())) await trim(0);
      const oldest = evictable.shift();
      if (oldest === undefined || (await hasRoom())) return;
      log.info(`Evicting ${oldest} to make room on the disk; its next call loads it again`);
      repository().reset(oldest);
      await repository().freed();
    }
  }
}

/** Why a version that has loaded must not be called here. */
function whyNotRun({ model, signatures }: Servable): Unfit | undefined {
  if (model.kind === 'generator') return GENERATES_TEXT;
  const op = [...signatures.values()].find(({ statefulOp }) => statefulOp !== undefined)?.statefulOp;
  if (op === undefined) return undefined;
  return { kind: 'changes-state', reason: `It changes state (${op}), which the CPU lane would not keep.` };
}

/** A host that ends in the lane may have met a limit that a worker does not have. */
export function crashSince(before: HostCrash | undefined): Unfit | undefined {
  const crash = lastHostCrash();
  if (crash === undefined || crash === before) return undefined;
  return { kind: 'fails-here', reason: `Its process on the CPU lane ${crash.ending}.` };
}

/** The limit of the lane that failed a load, unless the fault is the version's own. */
function limitBehind(error: unknown): Unfit | undefined {
  for (let cause = error; cause instanceof Error; cause = cause.cause) {
    if (cause instanceof UnpublishedEnvironment) return { kind: 'no-environment', reason: cause.message };
    if ((cause as NodeJS.ErrnoException).code === 'ENOSPC')
      return { kind: 'too-large', reason: "It filled the CPU lane's disk." };
  }
  const reason = `It could not be loaded on the CPU lane: ${messageOf(error)}`;
  const kind = kindOf(error);
  if (kind === 'busy') return { kind: 'too-large', reason };
  return kind === 'unavailable' || kind === 'forbidden' ? { kind: 'unavailable', reason } : undefined;
}

/** The lane cannot tell a broken model from one that only a GPU can run. */
function withAdvice(error: unknown): TensorlaneError {
  const advice = 'The CPU lane tried it. If it needs a worker, set "device: gpu" in its model.yaml.';
  return new TensorlaneError(kindOf(error), `${withFullStop(messageOf(error))} ${advice}`, {
    cause: error,
  });
}
