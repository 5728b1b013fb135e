import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  ChangeMessageVisibilityCommand,
  DeleteMessageCommand,
  type Message,
  ReceiveMessageCommand,
  SendMessageCommand,
  type SQSClient,
} from '@aws-sdk/client-sqs';
import { messageOf } from '../../contracts/errors.ts';
import type { Logger } from '../platform/log.ts';
import type { Service } from '../platform/service.ts';

const MAX_MESSAGES_PER_RECEIVE = 10;
const MAX_DELAY_SECONDS = 900;
const LONG_POLL_SECONDS = 20;

export interface QueueMessage {
  /** The same on each delivery. */
  readonly id: string;
  readonly body: string;
  /** 1 on the first delivery. */
  readonly receiveCount: number;
}

/** Has the message sent again, with a new body if one is given. That does not count as a failed delivery. */
export interface Postponement {
  readonly retryAfterSeconds: number;
  readonly body?: string;
}

export interface ConsumerSettings {
  readonly sqs: SQSClient;
  readonly queueUrl: string;
  /** The most messages in hand at once. */
  readonly concurrency: number;
  readonly log: Logger;
  /** How soon another worker gets a message whose holder has died. It is renewed while `handle` runs. @default 60 */
  readonly visibilitySeconds?: number;
  /** The wait after a message's first failure, which triples with each further one. @default a thirtieth of the visibility */
  readonly backOffSeconds?: number;
  /**
   * Resolving deletes the message, or postpones it. Rejecting has it delivered again later, until the queue gives
   * up on it; but once `stopping` has fired, it is handed back at once and at no cost.
   */
  // biome-ignore lint/suspicious/noConfusingVoidType: a handler that never postpones returns nothing
  readonly handle: (message: QueueMessage, stopping: AbortSignal) => Promise<Postponement | undefined | void>;
}

/** Takes messages as slots come free, so that a slow one holds up no other. Outlives any failure of SQS. */
export function consumeQueue(settings: ConsumerSettings): Service {
  const { sqs, queueUrl: QueueUrl, concurrency, log, visibilitySeconds = 60 } = settings;
  const { backOffSeconds = visibilitySeconds / 30 } = settings;
  const stopper = new AbortController();
  const stopping = stopper.signal;
  setMaxListeners(0, stopping);
  const inHand = new Set<Promise<void>>();
  let onSlotFree = (): void => {};

  async function poll(): Promise<void> {
    let failures = 0;
    while (!stopping.aborted) {
      if (inHand.size >= concurrency) {
        await new Promise<void>((resolve) => {
          onSlotFree = resolve;
        });
        continue;
      }
      try {
        for (const message of await receive()) start(message);
        if (failures > 0) log.info(`Reading ${QueueUrl} again.`);
        failures = 0;
      } catch (error) {
        if (stopping.aborted) return;
        if (failures++ === 0) log.warn(`Cannot read ${QueueUrl}, and will keep trying: ${messageOf(error)}`);
        await sleep(Math.min(100 * 2 ** failures, 10_000), undefined, { signal: stopping }).catch(() => {});
      }
    }
  }

  async function receive(): Promise<Message[]> {
    const command = new ReceiveMessageCommand({
      QueueUrl,
      MaxNumberOfMessages: Math.min(concurrency - inHand.size, MAX_MESSAGES_PER_RECEIVE),
      WaitTimeSeconds: LONG_POLL_SECONDS,
      VisibilityTimeout: visibilitySeconds,
      MessageSystemAttributeNames: ['ApproximateReceiveCount'],
    });
    return (await sqs.send(command, { abortSignal: stopping })).Messages ?? [];
  }

  function start(message: Message): void {
    const work = settle(message)
      .catch((error) => log.warn(`A message of ${QueueUrl} will come again: ${messageOf(error)}`))
      .finally(() => {
        inHand.delete(work);
        onSlotFree();
      });
    inHand.add(work);
  }

  async function settle(message: Message): Promise<void> {
    const { MessageId: id = '', Body: body = '', ReceiptHandle, Attributes = {} } = message;
    const receiveCount = Number(Attributes.ApproximateReceiveCount ?? 1);
    const hideFor = (VisibilityTimeout: number): Promise<unknown> =>
      sqs.send(new ChangeMessageVisibilityCommand({ QueueUrl, ReceiptHandle, VisibilityTimeout }));
    // The visibility is renewed three times in each period, so that one renewal may be lost.
    const renew = (): Promise<unknown> => hideFor(visibilitySeconds).catch(() => {});
    const renewal = setInterval(renew, (visibilitySeconds * 1000) / 3);

    let postponement: Postponement | undefined;
    try {
      postponement = (await settings.handle({ id, body, receiveCount }, stopping)) ?? undefined;
    } catch (error) {
      if (!stopping.aborted) {
        log.warn(`Delivery ${receiveCount} of a message of ${QueueUrl} failed: ${messageOf(error)}`);
        await hideFor(delay(backOffSeconds * 3 ** (receiveCount - 1)));
        return;
      }
      postponement = { retryAfterSeconds: 0 };
    } finally {
      clearInterval(renewal);
    }
    if (postponement !== undefined) {
      const DelaySeconds = delay(postponement.retryAfterSeconds);
      const MessageBody = postponement.body ?? body;
      await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody, DelaySeconds }));
    }
    await sqs.send(new DeleteMessageCommand({ QueueUrl, ReceiptHandle }));
  }

  const polling = poll();
  return {
    async stop(): Promise<void> {
      stopper.abort();
      await polling;
      await Promise.all(inHand);
    },
  };
}

function delay(seconds: number): number {
  return Math.min(Math.ceil(seconds), MAX_DELAY_SECONDS);
}
