import { lookup } from 'node:dns';
import type { LookupFunction } from 'node:net';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { executionModeStreamifyResponse } from '@middy/core/StreamifyResponse';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { readGatewayWiring, readModelSources } from '../../contracts/wiring.ts';
import { LaneClient } from '../lane-client.ts';
import { cloudWatchTelemetry } from '../telemetry.ts';
import { createGateway, type GatewayHandler } from './handler.ts';

const wiring = readGatewayWiring(process.env);
const s3 = createS3Client({}, { requestHandler: { connectionTimeout: 1_000, socketTimeout: 30_000 } });

/** Our subnets reach Lambda only over IPv6, at its dual-stack name. Node goes on to IPv4 for a VPC that has a NAT gateway. */
function createLambdaClient(): LambdaClient {
  const { AWS_ENDPOINT_URL_LAMBDA, AWS_ENDPOINT_URL } = process.env;
  const ipv6First: LookupFunction = (host, options, done) =>
    lookup(host, { ...options, order: 'ipv6first' }, done);
  return new LambdaClient({
    useDualstackEndpoint: !(AWS_ENDPOINT_URL_LAMBDA || AWS_ENDPOINT_URL),
    maxAttempts: 1,
    // A connection that idles for minutes may be dropped without a word, so it is closed before that.
    requestHandler: { connectionTimeout: 1_500, httpsAgent: { lookup: ipv6First, timeout: 60_000 } },
  });
}

export const handler: GatewayHandler = createGateway(
  {
    wiring,
    sources: readModelSources(process.env),
    bucket: new Bucket(s3, wiring.bucket),
    lane: wiring.laneFunction ? new LaneClient(createLambdaClient(), wiring.laneFunction) : undefined,
    telemetry: cloudWatchTelemetry(wiring.deployment),
  },
  { executionMode: executionModeStreamifyResponse },
);
