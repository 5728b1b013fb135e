import { AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { ECSClient } from '@aws-sdk/client-ecs';
import { LambdaClient } from '@aws-sdk/client-lambda';
import type { S3Event, ScheduledEvent } from 'aws-lambda';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client, createSqsClient } from '../../contracts/aws/clients.ts';
import { objectEvents } from '../../contracts/aws/s3-events.ts';
import { readScalerWiring } from '../../contracts/fleet/scaling.ts';
import { LaneClient } from '../lane-client.ts';
import { print } from '../telemetry.ts';
import { InstanceGroup } from './instance-group.ts';
import { react, type ScalerContext, scale } from './scaler.ts';
import { WorkerService } from './worker-service.ts';

const wiring = readScalerWiring(process.env);
/** With a lane this function may run for minutes, and a call that hung would make one run overlap the next. */
const requestHandler = { connectionTimeout: 3_000, socketTimeout: 8_000 };
const lambda = new LambdaClient({ maxAttempts: 1, requestHandler: { connectionTimeout: 3_000 } });
const context: ScalerContext = {
  wiring,
  bucket: new Bucket(createS3Client(), wiring.bucket),
  sqs: createSqsClient(),
  group: new InstanceGroup(new AutoScalingClient({ requestHandler }), wiring.autoScalingGroup),
  service: new WorkerService(new ECSClient({ requestHandler }), wiring.cluster, wiring.service),
  lane: wiring.lane && new LaneClient(lambda, wiring.lane.functionName),
  print,
};

export async function handler(event: ScheduledEvent | S3Event): Promise<void> {
  if ('detail-type' in event) await scale(context, Date.now());
  else await react(context, objectEvents(event), Date.now());
}
