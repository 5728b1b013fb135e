import { GetQueueAttributesCommand, type SQSClient } from '@aws-sdk/client-sqs';
import type { QueueName } from '../wiring.ts';

/** The messages waiting, delayed or being worked on. CloudWatch's figures for a quiet queue lag by minutes. */
export async function readBacklog(
  sqs: SQSClient,
  queueUrls: Readonly<Record<QueueName, string>>,
): Promise<Record<QueueName, number>> {
  const count = async (QueueUrl: string): Promise<number> => {
    const { Attributes = {} } = await sqs.send(
      new GetQueueAttributesCommand({
        QueueUrl,
        AttributeNames: [
          'ApproximateNumberOfMessages',
          'ApproximateNumberOfMessagesNotVisible',
          'ApproximateNumberOfMessagesDelayed',
        ],
      }),
    );
    return Object.values(Attributes).reduce((sum, messages) => sum + Number(messages), 0);
  };
  const counts = Object.entries(queueUrls).map(async ([name, url]) => [name, await count(url)]);
  return Object.fromEntries(await Promise.all(counts));
}
