import { AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { ECSClient } from '@aws-sdk/client-ecs';
import type { S3Event, ScheduledEvent } from 'aws-lambda';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client, createSqsClient } from '../../contracts/aws/clients.ts';
import { objectEvents } from '../../contracts/aws/s3-events.ts';
import { readScalerWiring } from '../../contracts/fleet/scaling.ts';
import { print } from '../telemetry.ts';
import { InstanceGroup } from './instance-group.ts';
import { react, type ScalerContext, scale } from './scaler.ts';
import { WorkerService } from './worker-service.ts';

const wiring = readScalerWiring(process.env);
const context: ScalerContext = {
  wiring,
  bucket: new Bucket(createS3Client(), wiring.bucket),
  sqs: createSqsClient(),
  group: new InstanceGroup(new AutoScalingClient(), wiring.autoScalingGroup),
  service: new WorkerService(new ECSClient(), wiring.cluster, wiring.service),
  print,
};

export async function handler(event: ScheduledEvent | S3Event): Promise<void> {
  if ('detail-type' in event) await scale(context, Date.now());
  else await react(context, objectEvents(event), Date.now());
}
