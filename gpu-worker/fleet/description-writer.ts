import { randomUUID } from 'node:crypto';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { descriptionKey, modelDocsKey } from '../../contracts/aws/bucket-keys.ts';
import {
  type DescribedSignature,
  type DescribedTensor,
  descriptionPaths,
  type ModelDescription,
  readDescription,
  type StoredReply,
} from '../../contracts/fleet/model-descriptions.ts';
import { describeModel } from '../protocols/docs/describe-model.ts';
import type { ModelStatus } from '../repository/status.ts';
import type { Servable } from '../servable/servable.ts';
import { readReply } from '../transport/http/exchange.ts';
import type { FleetContext } from './context.ts';

/** Stores what an engine knows of a model, so that the gateway can describe the model with no engine running. */
export class DescriptionWriter {
  private readonly documented = new Map<string, WeakRef<Servable>>();

  constructor(
    private readonly engine: Pick<FleetContext, 'repository' | 'handle'>,
    private readonly bucket: Bucket,
    private readonly writtenBy?: ModelDescription['writtenBy'],
  ) {}

  /** Brings the model's description and docs into line with the engine, or deletes them if it has no such model. */
  async write(name: string): Promise<void> {
    const { bucket, documented, writtenBy } = this;
    const { repository } = this.engine;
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
    const replies = await this.collectReplies(status, loaded, previous);
    const known = sameDefault ? previous : undefined;
    const signatures = byDefault ? signaturesOf(byDefault) : known?.signatures;
    const source = byDefault ? status.source : (status.source ?? known?.source);
    const description = { version: 1, ...status, source, signatures, replies, writtenBy } as const;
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
  private async collectReplies(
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
      for (const path of paths.status) replies[path] = await this.fetchReply(path);
      for (const path of paths.metadata) {
        const reply = inMemory
          ? await this.fetchReply(path)
          : unchanged
            ? previous?.replies[path]
            : undefined;
        if (reply !== undefined) replies[path] = reply;
      }
    }
    return replies;
  }

  private async fetchReply(path: string): Promise<StoredReply> {
    const request = { id: randomUUID(), method: 'GET', path, query: '', headers: {}, body: Buffer.alloc(0) };
    const reply = await this.engine.handle({ ...request, signal: new AbortController().signal });
    const body = (await readReply(reply)).toString();
    return { status: reply.status, contentType: reply.headers['content-type'] ?? 'text/plain', body };
  }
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
