import { Duration } from 'aws-cdk-lib';
import { Rule, Schedule } from 'aws-cdk-lib/aws-events';
import { LambdaFunction } from 'aws-cdk-lib/aws-events-targets';
import type { IBucket } from 'aws-cdk-lib/aws-s3';
import { Trigger } from 'aws-cdk-lib/triggers';
import type { Construct, IDependable } from 'constructs';
import {
  fleetWheels,
  RUNTIME_BUCKET_VARIABLE,
  WHEELS_TO_COPY_VARIABLE,
} from '../../contracts/runtime-wheels.ts';
import { grantBucketAccess } from '../access.ts';
import { BundledFunction } from '../bundled-function.ts';
import { EXTRA_RUNTIMES } from '../props.ts';
import type { Settings } from '../settings.ts';

/** The function that copies the large runtimes from PyPI to the bucket, where workers find them. */
export class RuntimeCopier extends BundledFunction {
  /** What depends on this is deployed only once the bucket has every runtime. */
  readonly copied: IDependable;

  constructor(scope: Construct, id: string, bucket: IBucket, settings: Settings) {
    const { cpuOnly, extraRuntimes = EXTRA_RUNTIMES, logRetention } = settings;
    super(scope, id, {
      bundle: 'runtime-copier',
      logRetention,
      timeout: Duration.minutes(13),
      // One whole vCPU, for TLS and the hashes.
      memorySize: 1769,
      environment: {
        [RUNTIME_BUCKET_VARIABLE]: bucket.bucketName,
        [WHEELS_TO_COPY_VARIABLE]: JSON.stringify(fleetWheels(cpuOnly ? 'cpu' : 'gpu', extraRuntimes)),
      },
    });
    grantBucketAccess(bucket, this.role, 'runtimeCopier');
    this.copied = new Trigger(this, 'OnDeploy', { handler: this.function, timeout: Duration.minutes(14) });

    // No worker can start on a runtime that has been deleted from the bucket. A run that finds them all costs one listing.
    const targets = [new LambdaFunction(this.function)];
    const rule = new Rule(this, 'EachHour', { schedule: Schedule.rate(Duration.hours(1)), targets });
    rule.node.addDependency(this.copied);
  }
}
