import middy from '@middy/core';
import type { SQSBatchResponse, SQSEvent, SQSRecord } from 'aws-lambda';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { messageOf } from '../../contracts/errors.ts';
import { embeddedMetricLine } from '../../contracts/fleet/metrics.ts';
import { eventAnnouncer } from '../../contracts/jobs/ending.ts';
import type { JobRecord } from '../../contracts/jobs/record.ts';
import { readGatewayWiring } from '../../contracts/wiring.ts';
import { settleDeadLetter } from './settle.ts';

const wiring = readGatewayWiring(process.env);
const bucket = new Bucket(createS3Client(), wiring.bucket);
const sendEvent = eventAnnouncer({ ...wiring, eventBus: process.env.TENSORLANE_EVENT_BUS || undefined });

/** Straight to stdout: Lambda's `console` puts a prefix before each line. */
function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

function count(name: string): void {
  print(embeddedMetricLine([{ name, unit: 'Count', value: 1 }], { Deployment: wiring.deployment }));
}

async function announce(record: JobRecord): Promise<void> {
  await sendEvent(record);
  if (!record.cancelled) count(record.state === 'failed' ? 'JobsFailed' : 'JobsSucceeded');
}

/** Whether the dead letter was settled. If not, SQS delivers it again without the rest of its batch. */
async function settle({ body }: SQSRecord): Promise<boolean> {
  count('DeadLetters');
  try {
    await settleDeadLetter(bucket, body, announce);
    print(JSON.stringify({ level: 'warn', msg: 'Settled a dead letter', body }));
    return true;
  } catch (error) {
    print(
      JSON.stringify({ level: 'error', msg: `Could not settle a dead letter: ${messageOf(error)}`, body }),
    );
    return false;
  }
}

export const handler = middy(async ({ Records }: SQSEvent): Promise<SQSBatchResponse> => {
  const settled = await Promise.all(Records.map(settle));
  const failed = Records.filter((_, at) => !settled[at]);
  return { batchItemFailures: failed.map(({ messageId }) => ({ itemIdentifier: messageId })) };
});
