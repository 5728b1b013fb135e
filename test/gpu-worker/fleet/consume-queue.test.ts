import { once } from 'node:events';
import {
  GetQueueAttributesCommand,
  ReceiveMessageCommand,
  SendMessageBatchCommand,
} from '@aws-sdk/client-sqs';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { readBacklog } from '../../../contracts/fleet/scaling.ts';
import { consumeQueue } from '../../../gpu-worker/fleet/consume-queue.ts';
import { createLogger } from '../../../gpu-worker/platform/log.ts';
import { AwsError, startAws } from '../../support/aws.ts';
import { eventually } from '../../support/tensorlane.ts';

let [aws, sqs, queue, QueueUrl] = [];
const log = createLogger({ format: 'text', level: 'silent' });
const consumers = [];

function consume(handle, settings = {}) {
  consumers.push(
    consumeQueue({ sqs, queueUrl: QueueUrl, concurrency: 2, backOffSeconds: 0, log, handle, ...settings }),
  );
  return consumers.at(-1);
}
const emptied = () => eventually(() => Object.values(queue.depth()).every((count) => count === 0));
const callsOf = (name) => aws.calls.filter(({ action }) => action === name).length;

beforeEach(async () => {
  aws = await startAws();
  [sqs, queue, QueueUrl] = [aws.sqs, aws.queues.requests, aws.wiring.requestQueueUrl];
});
afterEach(() => Promise.all(consumers.splice(0).map((consumer) => consumer.stop())));

test('a slow message holds one slot, and the others pass it', async () => {
  const Entries = ['slow', 'a', 'b', 'c'].map((Id) => ({ Id, MessageBody: Id }));
  await sqs.send(new SendMessageBatchCommand({ QueueUrl, Entries }));
  const done = [];
  let mostInHand = 0;
  consume(async ({ body }) => {
    mostInHand = Math.max(mostInHand, queue.depth().inFlight);
    if (body === 'slow') await eventually(() => done.length === 3);
    done.push(body);
  });
  await emptied();
  expect([done, mostInHand]).toEqual([['a', 'b', 'c', 'slow'], 2]);
});

test('visibility is renewed for as long as the work runs', async () => {
  queue.send('long');
  consume(() => eventually(() => callsOf('ChangeMessageVisibility') >= 4).then(() => {}), {
    visibilitySeconds: 1,
    concurrency: 1,
  });
  await emptied();
  expect(callsOf('ChangeMessageVisibility')).toBeGreaterThanOrEqual(4);
});

test('a message that keeps failing becomes a dead letter after five deliveries', async () => {
  const counts = [];
  queue.send('poison');
  consume(async ({ receiveCount }) => {
    counts.push(receiveCount);
    throw new Error('no');
  });
  const dead = await sqs.send(
    new ReceiveMessageCommand({ QueueUrl: aws.deadLetterQueueUrl, WaitTimeSeconds: 20 }),
  );
  expect([counts, dead.Messages[0].Body]).toEqual([[1, 2, 3, 4, 5], 'poison']);
});

test('postponing uses up no deliveries, and can change the body', async () => {
  const seen = [];
  queue.send('0');
  consume(async ({ body, receiveCount }) => {
    seen.push(receiveCount);
    return body === '7' ? undefined : { retryAfterSeconds: 0, body: String(Number(body) + 1) };
  });
  await emptied();
  expect(seen).toEqual(Array(8).fill(1));
});

test('a postponed message stays hidden for its delay', async () => {
  queue.send('later');
  consume(async () => ({ retryAfterSeconds: 600 }));
  await eventually(() => queue.depth().delayed === 1 && queue.depth().inFlight === 0);
  const { Attributes } = await sqs.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ['All'] }));
  expect(Attributes).toMatchObject({
    ApproximateNumberOfMessages: '0',
    ApproximateNumberOfMessagesDelayed: '1',
  });
});

test('stopping waits for work that finishes, and hands back work that gives up', async () => {
  queue.send('finishes');
  queue.send('gives up');
  let started = 0;
  const consumer = consume(async ({ body }, stopping) => {
    started++;
    await once(stopping, 'abort');
    if (body === 'gives up') stopping.throwIfAborted();
  });
  await eventually(() => started === 2);
  await consumer.stop();
  expect(queue.depth()).toEqual({ visible: 1, inFlight: 0, delayed: 0 });
  expect(await queue.receive(10, 0, new AbortController().signal)).toMatchObject([
    { body: 'gives up', receiveCount: 1 },
  ]);
});

test("the backlog is a queue's messages, and none of its other attributes", async () => {
  queue.send('waiting');
  queue.send('delayed', 60);
  expect(await readBacklog(sqs, { requests: QueueUrl })).toEqual({ requests: 2 });
});

test('it heals after cut connections and errors', async () => {
  let faults = 0;
  aws.intercept(({ action, request }) => {
    if (action !== 'ReceiveMessage' || ++faults > 7) return;
    if (faults % 2 === 0) request.socket.destroy();
    throw new AwsError(500, 'InternalError', 'down');
  });
  const seen = [];
  queue.send('kept');
  consume(async ({ body }) => void seen.push(body));
  await emptied();
  expect(seen).toEqual(['kept']);
});
