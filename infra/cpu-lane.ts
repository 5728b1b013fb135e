import { Annotations, Duration, Size, Stack } from 'aws-cdk-lib';
import { Rule, type RuleProps, RuleTargetInput, Schedule } from 'aws-cdk-lib/aws-events';
import { LambdaFunction } from 'aws-cdk-lib/aws-events-targets';
import { Grant, type IGrantable } from 'aws-cdk-lib/aws-iam';
import { Architecture, Handler, Runtime } from 'aws-cdk-lib/aws-lambda';
import type { IBucket } from 'aws-cdk-lib/aws-s3';
import type { Construct } from 'constructs';
import { quoteAll } from '../contracts/errors.ts';
import { LANE_LIMITS, type LaneEvent } from '../contracts/fleet/lane.ts';
import { laneEnvironment, modelSourcesEnvironment } from '../contracts/wiring.ts';
import { grantBucketAccess, grantModelSources } from './access.ts';
import { LoggedFunction } from './bundled-function.ts';
import { laneImage } from './image.ts';
import { laneVariables } from './lane-variables.ts';
import type { Settings } from './settings.ts';

/** The engine in a Lambda function, which answers while the fleet sleeps. It is outside the VPC, and has no URL. */
export class CpuLane extends LoggedFunction {
  readonly memoryMb: number;

  constructor(scope: Construct, id: string, bucket: IBucket, settings: Settings) {
    const { stackName, stackId } = Stack.of(scope);
    const { passed, refused } = laneVariables(settings);
    super(scope, id, {
      description: 'Tensorlane CPU lane',
      code: laneImage(settings),
      runtime: Runtime.FROM_IMAGE,
      handler: Handler.FROM_IMAGE,
      // ONNX Runtime is reported to abort on Lambda's Arm machines, which hide their processors' details.
      architecture: Architecture.X86_64,
      memorySize: settings.cpuLaneMemoryMb,
      ephemeralStorageSize: Size.mebibytes(settings.cpuLaneDiskMb),
      timeout: Duration.seconds(LANE_LIMITS.timeoutSeconds),
      // This is for the events below. A model that broke one run would break the next.
      retryAttempts: 0,
      logRetention: settings.logRetention,
      environment: {
        ...passed,
        ...laneEnvironment({ deployment: stackName, bucket: bucket.bucketName }),
        ...modelSourcesEnvironment(settings.modelSources),
      },
    });
    this.memoryMb = settings.cpuLaneMemoryMb;
    // The API waits for this function. If that waited for its role's policy, a grant on anything that holds the
    // API's URL would close a cycle.
    this.function.node.defaultChild?.node.removeDependency(this.role);
    if (refused.length > 0) {
      Annotations.of(this).addWarningV2(
        'tensorlane:laneVariables',
        `workerEnvironment: Lambda does not let ${quoteAll(refused)} be set, so the CPU lane runs without.`,
      );
    }
    grantBucketAccess(bucket, this.role, 'lane');
    grantModelSources(this, this.role, settings.modelSources, 'read');

    // An event, unlike a custom resource, can neither fail a deploy nor hold it up.
    const status = ['CREATE_COMPLETE', 'UPDATE_COMPLETE', 'UPDATE_ROLLBACK_COMPLETE'];
    const eventPattern = {
      source: ['aws.cloudformation'],
      detailType: ['CloudFormation Stack Status Change'],
      detail: { 'stack-id': [stackId], 'status-details': { status } },
    };
    this.send('AfterDeploy', { type: 'warm' }, { eventPattern });
    // Lambda stops an idle environment within minutes. After weeks the function goes inactive, and its next call fails.
    this.send('KeepWarm', { type: 'ping' }, { schedule: Schedule.rate(Duration.minutes(5)) });
  }

  /** The function has no versions or aliases, so its own ARN is enough. */
  grantInvoke(grantee: IGrantable): Grant {
    const resourceArns = [this.function.functionArn];
    return Grant.addToPrincipal({ grantee, actions: ['lambda:InvokeFunction'], resourceArns });
  }

  private send(id: string, event: LaneEvent, when: Pick<RuleProps, 'eventPattern' | 'schedule'>): void {
    const targets = [new LambdaFunction(this.function, { event: RuleTargetInput.fromObject(event) })];
    new Rule(this, id, { ...when, targets });
  }
}
