import { Duration, Stack } from 'aws-cdk-lib';
import { Rule, RuleTargetInput, Schedule } from 'aws-cdk-lib/aws-events';
import { LambdaFunction } from 'aws-cdk-lib/aws-events-targets';
import { ManagedPolicy } from 'aws-cdk-lib/aws-iam';
import type { IBucket } from 'aws-cdk-lib/aws-s3';
import type { Construct } from 'constructs';
import { gatewayEnvironment, modelSourcesEnvironment } from '../../contracts/wiring.ts';
import { grantBucketAccess, grantModelSources } from '../access.ts';
import { acknowledge } from '../acknowledge.ts';
import { BundledFunction } from '../bundled-function.ts';
import type { Network } from '../network.ts';
import type { Settings } from '../settings.ts';

const ANSWER_SECONDS = 120;

/** The wait for a worker, and as long again to stream its answer. API Gateway drops a stream that idles for 5 minutes. */
export const GATEWAY_TIMEOUT = Duration.seconds(2 * ANSWER_SECONDS);

/** The function that forwards or queues each request. */
export class Gateway extends BundledFunction {
  constructor(scope: Construct, id: string, network: Network, bucket: IBucket, settings: Settings) {
    super(scope, id, {
      bundle: 'gateway',
      logRetention: settings.logRetention,
      timeout: GATEWAY_TIMEOUT,
      memorySize: 1024,
      vpc: network.vpc,
      vpcSubnets: { subnets: network.innerSubnets.subnets },
      allowPublicSubnet: true,
      securityGroups: [network.gatewayGroup],
      environment: {
        ...gatewayEnvironment({
          deployment: Stack.of(scope).stackName,
          bucket: bucket.bucketName,
          corsOrigins: settings.corsOrigins,
          answerTimeoutSeconds: ANSWER_SECONDS,
          anonymous: settings.allowAnonymousPredict,
        }),
        ...modelSourcesEnvironment(settings.modelSources),
      },
    });
    this.role.addManagedPolicy(
      ManagedPolicy.fromAwsManagedPolicyName('service-role/AWSLambdaVPCAccessExecutionRole'),
    );
    acknowledge(this.role, { IAM4: "Lambda's own policy for making a function's network interfaces." });
    grantBucketAccess(bucket, this.role, 'gateway');
    grantModelSources(this, this.role, settings.modelSources, 'list');

    // Lambda takes the network interfaces of a function that idles for 14 days, and its next call then fails.
    const event = RuleTargetInput.fromObject({ keepActive: true });
    const targets = [new LambdaFunction(this.function, { event })];
    new Rule(this, 'KeepActive', { schedule: Schedule.rate(Duration.days(1)), targets });
  }
}
