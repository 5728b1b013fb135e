import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import {
  DESCRIPTIONS_PREFIX,
  descriptionKey,
  MODELS_PREFIX,
  modelDocsKey,
} from '../../contracts/aws/bucket-keys.ts';
import { messageOf, quote } from '../../contracts/errors.ts';
import {
  type DescribedSignature,
  type DescribedTensor,
  descriptionPaths,
  type ModelDescription,
  readDescription,
  type StoredReply,
} from '../../contracts/fleet/model-descriptions.ts';
import { HEARTBEAT_SECONDS } from '../../contracts/fleet/signals.ts';
import type { Service } from '../platform/service.ts';
import { describeModel } from '../protocols/docs/describe-model.ts';
import type { ModelStatus } from '../repository/status.ts';
import type { Servable } from '../servable/servable.ts';
import { readReply } from '../transport/http/exchange.ts';
import type { FleetContext } from './context.ts';

const MODELS_AT_ONCE = 4;

/** Keeps in the bucket what the gateway needs to describe each model while no worker is awake. */
export function publishDescriptions(context: FleetContext, bucket: Bucket): Service {
  const { wiring, repository, handle, log } = context;
  const limit = pLimit(MODELS_AT_ONCE);
  const stale = new Set<string>();
  const running = new Map<string, Promise<void>>();
  const documented = new Map<string, WeakRef<Servable>>();
  let stopped = false;

  /** A model that changes while it is being published is published once more afterwards. */
  function schedule(name: string): void {
    stale.add(name);
    if (stopped || running.has(name)) return;
    const round = limit(() => (stale.delete(name) && !stopped ? publish(name) : undefined)).then(
      () => {
        running.delete(name);
        if (stale.has(name)) schedule(name);
      },
      (error) => {
        running.delete(name);
        stale.add(name);
        log.warn(`Cannot publish the description of ${quote(name)}, and will try again: ${messageOf(error)}`);
      },
    );
    running.set(name, round);
  }

  async function publish(name: string): Promise<void> {
    const previous = await readDescription(bucket, name);
    const status = repository.status(name);
    if (status === undefined) {
      documented.delete(name);
      await Promise.all([bucket.delete(descriptionKey(name)), bucket.delete(modelDocsKey(name))]);
      return;
    }
    // A worker that has just started must not erase what the one before it found out.
    if (previous?.defaultVersion !== undefined && isStarting(status)) return;

    const loaded = repository.loaded().filter((servable) => servable.name === name);
    const byDefault = loaded.find(({ version }) => version === status.defaultVersion);
    const sameDefault = previous?.defaultVersion === status.defaultVersion;
    const replies = await collectReplies(status, loaded, previous);
    const signatures = byDefault ? signaturesOf(byDefault) : sameDefault ? previous?.signatures : undefined;
    const description = { version: 1, ...status, signatures, replies } as const;
    if (JSON.stringify(description) !== JSON.stringify({ ...previous, writtenAt: undefined })) {
      const stored: ModelDescription = { ...description, writtenAt: Date.now() };
      await bucket.putJson(descriptionKey(name), stored);
    }
    if (byDefault !== undefined && documented.get(name)?.deref() !== byDefault) {
      await bucket.putJson(modelDocsKey(name), await describeModel(byDefault));
      documented.set(name, new WeakRef(byDefault));
    } else if (byDefault === undefined && (!sameDefault || status.defaultVersion === undefined)) {
      // The published docs describe a version that is not the default any more.
      documented.delete(name);
      await bucket.delete(modelDocsKey(name));
    }
  }

  /** Never loads a version to describe it: for one that is not in memory, what was known before is kept. */
  async function collectReplies(
    { name, versions, defaultVersion }: ModelStatus,
    loaded: readonly Servable[],
    previous: ModelDescription | undefined,
  ): Promise<Record<string, StoredReply>> {
    const replies: Record<string, StoredReply> = {};
    const current = versions.filter(({ state }) => state !== 'unloaded');
    for (const version of [undefined, ...current.map((each) => each.version)]) {
      const meant = current.find((each) => each.version === (version ?? defaultVersion));
      const inMemory = loaded.some((servable) => servable.version === meant?.version);
      const unchanged =
        meant?.state === 'standby' && (version !== undefined || previous?.defaultVersion === defaultVersion);
      const paths = descriptionPaths(name, version);
      for (const path of paths.status) replies[path] = await fetchReply(path);
      for (const path of paths.metadata) {
        const reply = inMemory ? await fetchReply(path) : unchanged ? previous?.replies[path] : undefined;
        if (reply !== undefined) replies[path] = reply;
      }
    }
    return replies;
  }

  async function fetchReply(path: string): Promise<StoredReply> {
    const request = { id: randomUUID(), method: 'GET', path, query: '', headers: {}, body: Buffer.alloc(0) };
    const reply = await handle({ ...request, signal: new AbortController().signal });
    const body = (await readReply(reply)).toString();
    return { status: reply.status, contentType: reply.headers['content-type'] ?? 'text/plain', body };
  }

  /** Removes the descriptions of models that were deleted while no worker ran. */
  async function sweep(): Promise<void> {
    const [described, present] = await Promise.all([
      bucket.list(DESCRIPTIONS_PREFIX),
      bucket.folders(MODELS_PREFIX),
    ]);
    for (const { key } of described) {
      const name = key.slice(DESCRIPTIONS_PREFIX.length, -'.json'.length);
      if (!present.includes(name) && repository.status(name) === undefined) schedule(name);
    }
  }

  const unsubscribe = repository.onChange(schedule);
  for (const { name } of repository.list()) schedule(name);
  const swept = sweep().catch((error) => log.warn(`Cannot clear old descriptions: ${messageOf(error)}`));
  const retryMs = (wiring.heartbeatSeconds ?? HEARTBEAT_SECONDS) * 1000;
  const retries = setInterval(() => [...stale].forEach(schedule), retryMs);

  return {
    async stop(): Promise<void> {
      stopped = true;
      unsubscribe();
      clearInterval(retries);
      await Promise.all([swept, ...running.values()]);
    },
  };
}

/** A version that is `loading` with a reason waits for something, such as a missing file, and may do so for good. */
function isStarting({ versions }: ModelStatus): boolean {
  const serves = versions.some(({ state }) => state === 'available' || state === 'standby');
  return !serves && versions.some(({ state, reason }) => state === 'loading' && reason === undefined);
}

function signaturesOf({ signatures }: Servable): DescribedSignature[] {
  const plain = ({ name, dtype, shape }: DescribedTensor): DescribedTensor => ({ name, dtype, shape });
  return Array.from(signatures.values(), ({ name, inputs, outputs }) => ({
    name,
    inputs: inputs.map(plain),
    outputs: outputs.map(plain),
  }));
}
