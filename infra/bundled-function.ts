import { RemovalPolicy } from 'aws-cdk-lib';
import { Role, ServicePrincipal } from 'aws-cdk-lib/aws-iam';
import * as lambda from 'aws-cdk-lib/aws-lambda';
import { LogGroup, type RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Construct } from 'constructs';
import { packagePath } from '../contracts/installation.ts';
import { acknowledge } from './acknowledge.ts';

export interface BundledFunctionProps extends Omit<lambda.FunctionOptions, 'logRetention'> {
  /** Its folder under `functions/`. */
  readonly bundle: 'gateway' | 'scaler' | 'authorizer' | 'dead-letters';
  readonly logRetention: RetentionDays;
}

/** One of the package's prebuilt Lambda functions, with a role that starts out able only to write its own log. */
export class BundledFunction extends Construct {
  readonly function: lambda.Function;
  readonly role: Role;
  readonly logGroup: LogGroup;

  constructor(scope: Construct, id: string, { bundle, logRetention, ...options }: BundledFunctionProps) {
    super(scope, id);
    this.logGroup = new LogGroup(this, 'Logs', {
      retention: logRetention,
      removalPolicy: RemovalPolicy.DESTROY,
    });
    this.role = new Role(this, 'Role', { assumedBy: new ServicePrincipal('lambda.amazonaws.com') });
    this.logGroup.grantWrite(this.role);
    this.function = new lambda.Function(this, 'Function', {
      description: `Tensorlane ${bundle}`,
      runtime: lambda.Runtime.NODEJS_24_X,
      architecture: lambda.Architecture.ARM_64,
      code: lambda.Code.fromAsset(packagePath('dist/functions', bundle)),
      handler: 'index.handler',
      memorySize: 256,
      role: this.role,
      logGroup: this.logGroup,
      ...options,
    });
    acknowledge(this.function, { L1: 'Node 24 is the long-term release that the bundles are tested on.' });
  }
}
