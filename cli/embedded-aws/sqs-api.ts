import { createHash } from 'node:crypto';
import type { Queue } from './queue.ts';
import { AwsError } from './wire.ts';

const MAX_MESSAGE_BYTES = 2 ** 20;
const MAX_BATCH = 10;
const MAX_VISIBILITY_SECONDS = 43_200;

export type SqsInput = Readonly<Record<string, unknown>>;

export interface QueueDirectory {
  readonly queues: ReadonlyMap<string, Queue>;
  urlOf(name: string): string;
  create(name: string): Queue;
}

type QueueAction = (queue: Queue, input: SqsInput, signal: AbortSignal) => object | Promise<object>;

const QUEUE_ACTIONS: Readonly<Record<string, QueueAction>> = {
  SendMessage: send,
  SendMessageBatch: batched(send),
  DeleteMessage: remove,
  DeleteMessageBatch: batched(remove),
  ChangeMessageVisibility: changeVisibility,
  ChangeMessageVisibilityBatch: batched(changeVisibility),
  ReceiveMessage: receive,
  GetQueueAttributes: getAttributes,
  SetQueueAttributes: setAttributes,
  PurgeQueue: (queue) => {
    queue.purge();
    return {};
  },
};

/** Answers one call in SQS's JSON protocol. `signal` says that the caller has gone. */
export async function callSqs(
  directory: QueueDirectory,
  action: string,
  input: SqsInput,
  signal: AbortSignal,
): Promise<object> {
  if (action === 'ListQueues') return { QueueUrls: [...directory.queues.keys()].map(directory.urlOf) };
  const name = queueNameOf(input);
  if (action === 'CreateQueue') {
    if (!/^[\w-]{1,80}$/.test(name))
      throw invalid('QueueName is 1 to 80 letters, digits, hyphens and underscores.');
    setAttributes(directory.create(name), input);
    return { QueueUrl: directory.urlOf(name) };
  }
  const queue = directory.queues.get(name);
  if (queue === undefined) throw new AwsError(400, 'QueueDoesNotExist', `There is no queue ${name}.`);
  if (action === 'GetQueueUrl') return { QueueUrl: directory.urlOf(name) };
  const run = Object.hasOwn(QUEUE_ACTIONS, action) ? QUEUE_ACTIONS[action] : undefined;
  if (run === undefined) throw unsupported(action);
  return run(queue, input, signal);
}

export function queueNameOf({ QueueName, QueueUrl = '' }: SqsInput): string {
  return String(QueueName ?? String(QueueUrl).split('/').at(-1));
}

function send(queue: Queue, input: SqsInput): object {
  const body = input.MessageBody;
  if (typeof body !== 'string' || body === '' || Buffer.byteLength(body) > MAX_MESSAGE_BYTES) {
    throw invalid(`MessageBody is text of 1 to ${MAX_MESSAGE_BYTES} bytes.`);
  }
  if (input.MessageAttributes !== undefined) throw unsupported('MessageAttributes');
  const { id } = queue.send(body, integer(input, 'DelaySeconds', 0, 900));
  return { MessageId: id, MD5OfMessageBody: md5(body) };
}

async function receive(queue: Queue, input: SqsInput, signal: AbortSignal): Promise<object> {
  const messages = await queue.receive(
    integer(input, 'MaxNumberOfMessages', 1, MAX_BATCH) ?? 1,
    integer(input, 'WaitTimeSeconds', 0, 20) ?? 0,
    signal,
    integer(input, 'VisibilityTimeout', 0, MAX_VISIBILITY_SECONDS),
  );
  if (messages.length === 0) return {};
  return {
    Messages: messages.map(({ id, receipt, body, receiveCount, sentAt }) => ({
      MessageId: id,
      ReceiptHandle: receipt,
      Body: body,
      MD5OfBody: md5(body),
      Attributes: { ApproximateReceiveCount: String(receiveCount), SentTimestamp: String(sentAt) },
    })),
  };
}

function remove(queue: Queue, input: SqsInput): object {
  queue.delete(String(input.ReceiptHandle));
  return {};
}

function changeVisibility(queue: Queue, input: SqsInput): object {
  const seconds = integer(input, 'VisibilityTimeout', 0, MAX_VISIBILITY_SECONDS) ?? 0;
  queue.changeVisibility(String(input.ReceiptHandle), seconds);
  return {};
}

function getAttributes(queue: Queue, { AttributeNames }: SqsInput): object {
  const { visible, inFlight, delayed } = queue.depth();
  const asked: readonly unknown[] = Array.isArray(AttributeNames) ? AttributeNames : [];
  const attributes = Object.entries({
    ApproximateNumberOfMessages: String(visible),
    ApproximateNumberOfMessagesNotVisible: String(inFlight),
    ApproximateNumberOfMessagesDelayed: String(delayed),
    VisibilityTimeout: String(queue.settings.visibilitySeconds),
  }).filter(([name]) => asked.includes(name) || asked.includes('All'));
  return { Attributes: Object.fromEntries(attributes) };
}

function setAttributes({ settings }: Queue, input: SqsInput): object {
  const attributes = (input.Attributes ?? {}) as SqsInput;
  const other = Object.keys(attributes).find((name) => name !== 'VisibilityTimeout');
  if (other !== undefined) throw unsupported(`the attribute ${other}`);
  settings.visibilitySeconds =
    integer(attributes, 'VisibilityTimeout', 0, MAX_VISIBILITY_SECONDS) ?? settings.visibilitySeconds;
  return {};
}

function batched(action: (queue: Queue, entry: SqsInput) => object): QueueAction {
  return (queue, { Entries }) => {
    if (!Array.isArray(Entries) || Entries.length < 1 || Entries.length > MAX_BATCH) {
      throw invalid(`Entries is a list of 1 to ${MAX_BATCH}.`);
    }
    const Successful: object[] = [];
    const Failed: object[] = [];
    for (const entry of Entries) {
      try {
        Successful.push({ Id: entry.Id, ...action(queue, entry) });
      } catch (error) {
        if (!(error instanceof AwsError)) throw error;
        Failed.push({ Id: entry.Id, Code: error.code, Message: error.message, SenderFault: true });
      }
    }
    return { Successful, Failed };
  };
}

function integer(input: SqsInput, name: string, least: number, most: number): number | undefined {
  if (input[name] === undefined) return undefined;
  const value = Number(input[name]);
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw invalid(`${name} is ${input[name]}, but must be an integer from ${least} to ${most}.`);
}

function md5(text: string): string {
  return createHash('md5').update(text).digest('hex');
}

function invalid(message: string): AwsError {
  return new AwsError(400, 'InvalidParameterValue', message);
}

function unsupported(feature: string): AwsError {
  return new AwsError(400, 'UnsupportedOperation', `The embedded SQS does not offer ${feature}.`);
}
