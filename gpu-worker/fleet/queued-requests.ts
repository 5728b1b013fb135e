import pLimit from 'p-limit';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { requestBodyKey, requestHeadKey, requestResultKey } from '../../contracts/aws/bucket-keys.ts';
import { createS3Client, createSqsClient } from '../../contracts/aws/clients.ts';
import { eventPublisher } from '../../contracts/aws/events.ts';
import { objectEvents } from '../../contracts/aws/s3-events.ts';
import {
  EXPIRED_MESSAGE,
  type FailureCause,
  hasExpired,
  queuedRequestId,
  type RequestHead,
  settleRequest,
  storeFailure,
  storeResult,
} from '../../contracts/fleet/queued-requests.ts';
import { LIMITS } from '../../contracts/limits.ts';
import { QUEUES } from '../../contracts/wiring.ts';
import type { Service } from '../platform/service.ts';
import { readReply } from '../transport/http/exchange.ts';
import { consumeQueue, type Postponement, type QueueMessage } from './consume-queue.ts';
import type { FleetContext } from './context.ts';

/** Enough requests at once to fill batches. */
const CONCURRENCY = 32;
/** Bodies over this size run one at a time, which bounds memory. */
const LARGE_BYTES = 8 * 2 ** 20;
/** How long a request waits for its model. The gateway accepts requests from the first file of an upload on. */
const MODEL_WAIT_MS = 120_000;
const LATER: Postponement = { retryAfterSeconds: 1 };

/** Answers queued requests just as live ones, and stores each answer, error or not, as the request's result. */
export async function startRequestService(context: FleetContext): Promise<Service> {
  const { wiring, repository, handle, log } = context;
  const bucket = new Bucket(createS3Client(), wiring.bucket);
  const sqs = createSqsClient();
  const publish = eventPublisher(wiring);
  const startedAt = Date.now();
  const oneAtATime = pLimit(1);

  async function take({ body }: QueueMessage, stopping: AbortSignal): Promise<Postponement | undefined> {
    for (const { key, sizeBytes = 0 } of objectEvents(JSON.parse(body))) {
      const id = queuedRequestId(key);
      if (id === undefined) continue;
      const run = (): Promise<boolean> => answerRequest(id, sizeBytes, stopping);
      if (!(await (sizeBytes > LARGE_BYTES ? oneAtATime(run) : run()))) return LATER;
    }
    return undefined;
  }

  /** Resolves to false if the request should be tried again. */
  async function answerRequest(id: string, sizeBytes: number, stopping: AbortSignal): Promise<boolean> {
    stopping.throwIfAborted();
    const [head, result] = await Promise.all([
      bucket.getRecord<RequestHead>(requestHeadKey(id)),
      bucket.head(requestResultKey(id)),
    ]);
    if (head === undefined) return true;
    if (result === undefined && !(await runRequest(head, sizeBytes, stopping))) return false;
    // A result that exists already may be a cancellation, or that of a worker which stopped before it got this far.
    await settleRequest(bucket, head, publish);
    return true;
  }

  /** Stores the request's result, or resolves to false. */
  async function runRequest(head: RequestHead, sizeBytes: number, stopping: AbortSignal): Promise<boolean> {
    const { id, createdAt, ttlSeconds = Infinity } = head;
    if (hasExpired(head)) return fail(id, 504, EXPIRED_MESSAGE, 'expired');
    if (Date.now() - createdAt > ttlSeconds * 1000)
      return fail(
        id,
        504,
        `No worker took this request within its RequestTTLSeconds, ${ttlSeconds}.`,
        'expired',
      );
    if (sizeBytes > LIMITS.requestBytes) {
      return fail(id, 413, `A request has at most ${LIMITS.requestBytes} bytes, not ${sizeBytes}.`);
    }
    const mayWait = Date.now() - Math.max(createdAt, startedAt) < MODEL_WAIT_MS;
    if (mayWait && (await isArriving(head.model))) return false;

    const bytes = await (await bucket.get(requestBodyKey(id)))?.Body?.transformToByteArray();
    if (bytes === undefined) return fail(id, 410, 'The body of this request was deleted before it ran.');
    const { requestId, method, path, query, headers } = head;
    const body = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    const { signal } = new AbortController();
    const reply = await handle({
      id: requestId,
      method,
      path,
      query,
      headers,
      body,
      signal,
      queuedAt: createdAt,
    });
    const answer = await readReply(reply);
    if (reply.status === 429 || (reply.status === 503 && stopping.aborted)) return false;
    await storeResult(bucket, id, reply, answer);
    log.debug({ requestId }, `Queued request ${id} ended with ${reply.status}.`);
    return true;
  }

  async function isArriving(model: string): Promise<boolean> {
    // The gateway saw the model's folder when it took the request, so a model that no store holds has been deleted.
    if (await repository.lacks(model)) return false;
    const status = repository.status(model);
    if (status === undefined) return true;
    const { defaultVersion, reason, versions } = status;
    const hasFailed = reason !== undefined || versions.some(({ state }) => state === 'failed');
    return defaultVersion === undefined && !hasFailed;
  }

  async function fail(id: string, status: number, reason: string, cause?: FailureCause): Promise<true> {
    await storeFailure(bucket, id, status, reason, cause);
    return true;
  }

  const consumer = consumeQueue({
    sqs,
    queueUrl: wiring.requestQueueUrl,
    concurrency: CONCURRENCY,
    visibilitySeconds: QUEUES.requests.visibilitySeconds,
    log,
    handle: take,
  });
  return {
    async stop(): Promise<void> {
      await consumer.stop();
      sqs.destroy();
      bucket.s3.destroy();
    },
  };
}
