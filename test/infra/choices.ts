/** The settings that change which resources there are, and the checks that any choice of them must pass. */
import { spawnSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { Duration, Stack, Validations } from 'aws-cdk-lib';
import { Certificate } from 'aws-cdk-lib/aws-certificatemanager';
import { UserPool } from 'aws-cdk-lib/aws-cognito';
import { InstanceType, Vpc } from 'aws-cdk-lib/aws-ec2';
import { Key } from 'aws-cdk-lib/aws-kms';
import { HostedZone } from 'aws-cdk-lib/aws-route53';
import { Bucket } from 'aws-cdk-lib/aws-s3';
import { Topic } from 'aws-cdk-lib/aws-sns';
import { AwsSolutionsChecks } from 'cdk-nag';
import { pythonProgram } from '../support/python.ts';
import { newApp, newDeployment } from './stacks.ts';
import { ACCOUNT, REGION } from './template.ts';

const cfnLint = pythonProgram('aws', 'cfn-lint');
const arn = (service, resource) => `arn:aws:${service}:${REGION}:${ACCOUNT}:${resource}`;
const ID = '0f0f0f0f-1111-2222-3333-444444444444';

function existingVpc(stack, ...kinds) {
  const subnets = kinds.flatMap((kind, at) => [
    [`${kind}SubnetIds`, [`subnet-0000000${at}`, `subnet-1000000${at}`]],
    [`${kind}SubnetRouteTableIds`, [`rtb-0000000${at}`, `rtb-1000000${at}`]],
  ]);
  return Vpc.fromVpcAttributes(stack, 'Vpc', {
    vpcId: 'vpc-12345678',
    vpcCidrBlock: '10.1.0.0/16',
    availabilityZones: [`${REGION}a`, `${REGION}b`],
    ...Object.fromEntries(subnets),
  });
}

/** Each group of settings, with its alternatives. */
export const CHOICES = [
  [
    () => ({}),
    () => ({ availabilityZones: [`${REGION}a`, `${REGION}b`], workerZones: [`${REGION}b`, `${REGION}f`] }),
    (stack) => ({ vpc: existingVpc(stack, 'public', 'private') }),
    (stack) => ({ vpc: existingVpc(stack, 'public') }),
  ],
  [
    () => ({}),
    () => ({ auth: 'token' }),
    (stack) => ({
      userPool: UserPool.fromUserPoolArn(stack, 'Pool', arn('cognito-idp', `userpool/${REGION}_abc`)),
    }),
  ],
  [
    () => ({ resultRetention: Duration.days(30), requestRetention: Duration.days(1) }),
    (stack) => ({ bucket: Bucket.fromBucketName(stack, 'Mine', 'my-bucket') }),
    (stack) => ({
      bucket: Bucket.fromBucketAttributes(stack, 'Mine', {
        bucketName: 'my-bucket',
        encryptionKey: Key.fromKeyArn(stack, 'Key', arn('kms', `key/${ID}`)),
      }),
    }),
  ],
  [
    () => ({}),
    (stack) => ({
      domainName: 'models.example.com',
      certificate: Certificate.fromCertificateArn(stack, 'Certificate', arn('acm', `certificate/${ID}`)),
    }),
    (stack) => ({
      domainName: 'models.example.com',
      hostedZone: HostedZone.fromHostedZoneAttributes(stack, 'Zone', {
        hostedZoneId: 'Z1',
        zoneName: 'example.com',
      }),
    }),
  ],
  [() => ({ cpuLane: true }), () => ({ cpuLane: false })],
  [() => ({}), () => ({ allowAnonymousPredict: true })],
  [() => ({}), () => ({ corsOrigins: ['https://app.example', 'http://localhost:3000'] })],
  [
    () => ({ instanceTypes: ['g6.xlarge', 'g5.xlarge'].map((type) => new InstanceType(type)) }),
    () => ({ cpuOnly: true }),
  ],
  [
    () => ({ maxWorkers: 1 }),
    () => ({ spot: true, scheduledMinimums: [{ minWorkers: 3, from: '08:00', to: '18:00' }] }),
  ],
  [() => ({}), () => ({ internalLoadBalancer: true, minWorkers: 1 })],
  [
    () => ({}),
    (stack) => ({
      modelRepository: 's3://registry/models',
      models: { mnist: 's3://research/runs/7/export' },
      alarmTopic: Topic.fromTopicArn(stack, 'Topic', arn('sns', 'alarms')),
    }),
  ],
];

/** A row is one stack, and holds the place of its alternative in each group. */
export function testStacks(rows) {
  const app = newApp();
  for (const row of rows) {
    const props = (stack) => Object.assign({}, ...row.map((choice, group) => CHOICES[group][choice](stack)));
    newDeployment(props, new Stack(app, `Choices${row.join('')}`));
  }
  const assembly = app.synth();

  test('the stacks pass cdk-nag, which does flag a bare bucket', () => {
    expect(new AwsSolutionsChecks().validateScope(app).violations).toEqual([]);
    const control = new Bucket(new Stack(newApp(), 'Control'), 'Bare');
    expect(new AwsSolutionsChecks().validateScope(control).violations).not.toEqual([]);
  });

  test('each suppression gives its reason in a sentence', () => {
    const reasons = app.node
      .findAll()
      .flatMap(({ node }) => node.metadata)
      .filter(({ type }) => type === Validations.ACKNOWLEDGED_RULES_METADATA_KEY)
      .flatMap(({ data }) => Object.entries(data))
      .filter(([rule]) => rule.includes('AwsSolutions'));
    expect(reasons.length).toBeGreaterThan(0);
    expect(reasons.filter(([, reason]) => !/\w+ \w+.*\.$/.test(reason))).toEqual([]);
  });

  test('the stacks pass cfn-lint', () => {
    const templates = assembly.stacks.map(({ templateFullPath }) => templateFullPath);
    // W3005 is a DependsOn that a reference already implies, which the CDK writes for every function's role.
    // W3010 is a zone given by its name, as the settings ask.
    const { status, stdout, stderr } = spawnSync(
      cfnLint,
      ['--ignore-checks', 'W3005', 'W3010', '--', ...templates],
      {
        encoding: 'utf8',
        env: { ...process.env, PYTHONDONTWRITEBYTECODE: '' },
      },
    );
    expect({ status, output: stdout + stderr }).toEqual({ status: 0, output: '' });
  }, 300_000);
}
