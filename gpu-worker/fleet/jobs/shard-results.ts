/** A finished shard is one object, its results and then its errors. The first to write it is the one that counts. */
import { refuseNewerFormat } from '../../../contracts/stored-format.ts';
import { type Chunks, readBytes, readRange } from '../../datasets/byte-source.ts';
import type { ShardSummary } from '../../datasets/layout.ts';
import { type LiveJob, workIsGone } from './live-job.ts';
import { doneKey } from './plan.ts';
import type { Replayable, ScoredShard } from './publish.ts';
import { s3Source, uploadIf } from './s3-objects.ts';
import type { Tally } from './tally.ts';

export type ShardResult =
  | ({ readonly kind: 'piece' } & ScoredShard)
  | { readonly kind: 'bundle'; readonly tally: Tally }
  /** A piece that could not be read, of one file in a folder. */
  | { readonly kind: 'unreadable'; readonly reason: string };

/** Stored in the object's metadata. Without `piece`, the object's body is the `ShardResult` as JSON. */
interface Label {
  readonly version: 1;
  readonly token: string;
  readonly piece?: { readonly summary: ShardSummary; readonly resultBytes: number };
}

const LABEL_NAME = 'shard';

/** The token of the message that finished a shard, if one has. */
export async function finisherOf(job: LiveJob, shard: number): Promise<string | undefined> {
  const head = await job.bucket.head(doneKey(job.run, shard));
  return head && labelOf(head.Metadata).token;
}

/** Returns the token of the message whose result counts. */
export async function commitShard(job: LiveJob, shard: number, result: ShardResult): Promise<string> {
  const piece =
    result.kind === 'piece' ? { summary: result.summary, resultBytes: result.results.size } : undefined;
  const label: Label = { version: 1, token: job.token, piece };
  async function* body(): Chunks {
    if (result.kind !== 'piece') return yield Buffer.from(JSON.stringify(result));
    yield* result.results.read();
    yield* result.errors.read();
  }
  const key = doneKey(job.run, shard);
  const options = {
    IfNoneMatch: '*',
    Metadata: { [LABEL_NAME]: Buffer.from(JSON.stringify(label)).toString('base64url') },
  };
  const size = result.kind === 'piece' ? result.results.size + result.errors.size : 0;
  const finisher = (await uploadIf(job.bucket, key, body(), size, options))
    ? job.token
    : await finisherOf(job, shard);
  if (finisher === undefined) throw new Error(`Two workers wrote ${key} at once, and neither succeeded.`);
  return finisher;
}

export async function readShardResult(job: LiveJob, shard: number): Promise<ShardResult> {
  const key = doneKey(job.run, shard);
  const head = await job.bucket.head(key);
  if (head === undefined) throw workIsGone(key);
  const { ContentLength: sizeBytes = 0, ETag: etag = '' } = head;
  const source = s3Source(job.bucket, { key, sizeBytes, etag });
  const { piece } = labelOf(head.Metadata);
  if (piece === undefined) return JSON.parse((await readBytes(source, 0, sizeBytes)).toString());

  const range = (start: number, end: number): Replayable => ({
    size: end - start,
    read: () => readRange(source, start, end),
  });
  const { summary, resultBytes } = piece;
  return { kind: 'piece', summary, results: range(0, resultBytes), errors: range(resultBytes, sizeBytes) };
}

function labelOf(metadata: Readonly<Record<string, string>> | undefined): Label {
  const label: Label = JSON.parse(Buffer.from(metadata?.[LABEL_NAME] ?? '', 'base64url').toString());
  return refuseNewerFormat(label, "A shard's result");
}
