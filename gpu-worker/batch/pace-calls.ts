import type { S3Client } from '@aws-sdk/client-s3';
import type { SQSClient } from '@aws-sdk/client-sqs';
import { giveWay, isDue } from './readers/pace.ts';

/**
 * One call through the AWS SDK takes milliseconds of CPU, and one call's end runs straight into the next one's
 * start. This makes them share the jobs' slices, so that live calls can come in between their stages.
 */
export function paceCalls(client: S3Client | SQSClient): void {
  const stack = client.middlewareStack as S3Client['middlewareStack'];
  stack.add(paced, { step: 'initialize', priority: 'high' });
  stack.add(paced, { step: 'build', priority: 'high' });
  stack.add(paced, { step: 'deserialize', priority: 'low' });
}

function paced<Call, Answer>(next: (call: Call) => Promise<Answer>): (call: Call) => Promise<Answer> {
  return async (call) => {
    while (isDue()) await giveWay();
    const answer = await next(call);
    while (isDue()) await giveWay();
    return answer;
  };
}
