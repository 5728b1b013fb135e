/**
 * A queued request is three objects. Its head is written first. Its body, written by the gateway or through a
 * presigned URL, puts it on the queue by an S3 event. Its result is written once, by whoever finishes first.
 */

import type { Bucket } from '../aws/bucket.ts';
import { REQUEST_BODIES_PREFIX, requestResultKey } from '../aws/bucket-keys.ts';
import { GATEWAY_LIMITS } from '../limits.ts';
import { refuseNewerFormat } from '../stored-format.ts';

export const EXPIRED_MESSAGE = `No worker took this request within ${GATEWAY_LIMITS.queuedHours} hours. See why with: tensorlane status`;

export interface RequestHead {
  readonly version: 1;
  readonly id: string;
  /** The id under which the gateway logged it. */
  readonly requestId: string;
  readonly model: string;
  readonly method: string;
  /** Still percent-encoded, without the query. */
  readonly path: string;
  readonly query: string;
  readonly headers: Readonly<Record<string, string>>;
  /** Milliseconds since the epoch. */
  readonly createdAt: number;
  /** How long it may wait for a worker, where its caller allows less than the usual time. */
  readonly ttlSeconds?: number;
  readonly destination?: ResultDestination;
  /** Its body is written under `HELD_BODIES_PREFIX`, for the CPU lane, and is queued only if that cannot run it. */
  readonly held?: boolean;
}

/** Where a caller that never polls the gateway looks for a copy of the result: an answer at one key, an error at the other. */
export interface ResultDestination {
  readonly outputKey: string;
  readonly failureKey: string;
}

/** All of a result but its body. It is kept in the result's metadata. */
export interface ResultHead {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
}

/** The id of the request whose body is at `key`, if it is one. */
export function queuedRequestId(key: string): string | undefined {
  return key.startsWith(REQUEST_BODIES_PREFIX) ? key.slice(REQUEST_BODIES_PREFIX.length) : undefined;
}

export function hasExpired({ createdAt }: Pick<RequestHead, 'createdAt'>, now: number = Date.now()): boolean {
  return now - createdAt > GATEWAY_LIMITS.queuedHours * 3_600_000;
}

/** Stores a queued request's result, unless it already has one. */
export async function storeResult(
  bucket: Bucket,
  id: string,
  { status, headers }: ResultHead,
  body: string | Uint8Array,
): Promise<void> {
  await bucket.put(requestResultKey(id), body, {
    IfNoneMatch: '*',
    // S3 sends these two to whoever downloads the result by its link.
    ContentType: headers['content-type'],
    ContentEncoding: headers['content-encoding'],
    Metadata: { reply: Buffer.from(JSON.stringify({ version: 1, status, headers })).toString('base64url') },
  });
}

/** Copies a stored result to its request's destination, if it has one. Doing so twice is harmless. */
export async function deliverResult(bucket: Bucket, { id, destination }: RequestHead): Promise<void> {
  const result = destination && (await bucket.head(requestResultKey(id)));
  if (destination === undefined || result === undefined) return;
  const succeeded = resultHeadOf(result.Metadata).status < 400;
  await bucket.copy(requestResultKey(id), succeeded ? destination.outputKey : destination.failureKey);
}

export function storeFailure(bucket: Bucket, id: string, status: number, error: string): Promise<void> {
  const headers = { 'content-type': 'application/json' };
  return storeResult(bucket, id, { status, headers }, JSON.stringify({ error }));
}

export function resultHeadOf(metadata: Readonly<Record<string, string>> | undefined): ResultHead {
  const head: ResultHead = JSON.parse(Buffer.from(metadata?.reply ?? '', 'base64url').toString());
  return refuseNewerFormat(head, "This request's result");
}
