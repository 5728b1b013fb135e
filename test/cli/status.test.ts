import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test } from '@jest/globals';
import { chooseChecks } from '../../cli/status/checks.ts';
import { describeFindings, runChecks } from '../../cli/status/findings.ts';
import { startAws } from '../support/aws.ts';
import { startDev } from '../support/dev.ts';
import { accountWith, refusal, stackWith, startScriptedAws } from '../support/scripted-aws.ts';
import { scratchFolder, tensorlane } from '../support/tensorlane.ts';

const MINUTE = 60_000;
const FREE_PLAN = 'The specified instance type is not eligible for Free Tier.';
const storage = await startAws();
const aws = await startScriptedAws();
const { bucket } = storage;
Object.assign(process.env, aws.env, {
  AWS_ENDPOINT_URL_S3: storage.endpoint,
  AWS_ENDPOINT_URL_SQS: storage.endpoint,
});

const { requestQueueUrl: requests, batchQueueUrl: batch, shardQueueUrl: shards } = storage.wiring;
const place = { url: aws.endpoint, bucket: bucket.name, queueUrls: { requests, batch, shards } };
const noStack = (name) => refusal('ValidationError', `Stack with id ${name} does not exist`);
const group = (DesiredCapacity, ...ids) => ({
  AutoScalingGroups: [
    {
      DesiredCapacity,
      AvailabilityZones: ['us-east-1b', 'us-east-1c'],
      Instances: ids.map((InstanceId) => ({ InstanceId, LifecycleState: 'InService' })),
    },
  ],
});
const failedLaunch = (StatusMessage) => ({
  Activities: [
    {
      Description: 'Launching a new EC2 instance.  Status Reason: ...',
      StatusCode: 'Failed',
      StatusMessage,
      StartTime: new Date().toISOString(),
    },
  ],
});

/** EC2 has these lines either live or saved, as `latest` says. */
const consoleWith = (lines, latest) => (input) =>
  input.Latest === latest ? { output: Buffer.from(lines.join('\r\n')).toString('base64') } : {};

function docker(script) {
  process.env.CDK_DOCKER = join(scratchFolder(), 'docker');
  if (script) writeFileSync(process.env.CDK_DOCKER, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
}

async function status(replies = {}) {
  Object.assign(aws.replies, replies);
  const findings = await runChecks(await chooseChecks({ stack: 'Tensorlane' }));
  const about = (subject) => describeFindings(findings.filter((finding) => finding.subject === subject));
  return {
    about,
    problems: findings.filter(({ level }) => level === 'problem').map(({ subject }) => subject),
    findings,
  };
}

beforeEach(async () => {
  docker('exit 0');
  for (const { key } of await bucket.list('')) await bucket.delete(key);
  aws.replies = {
    ...accountWith(),
    '/v1/fleet': { workers: 0, models: [], loaded: [] },
    DescribeStacks: { Stacks: [stackWith(place)] },
    GetServiceQuota: { Quota: { Value: 8 } },
    DescribeAutoScalingGroups: group(0),
    DescribeScalingActivities: { Activities: [] },
    ListTasks: { taskArns: [] },
  };
});

describe('before a deploy', () => {
  const bootstrapped = ({ StackName }) =>
    StackName === 'CDKToolkit' ? { Stacks: [{ StackStatus: 'UPDATE_COMPLETE' }] } : noStack(StackName);

  test('with everything in place, all that is missing is the stack', async () => {
    const { about, problems } = await status({ DescribeStacks: bootstrapped });
    expect(problems).toEqual(['Stack']);
    expect(about('Stack')).toMatch(/no stack Tensorlane in us-east-1.\n.*npx cdk deploy/);
  });

  test('no Docker, no bootstrap and no quota are each named, with the remedy', async () => {
    docker();
    const { about } = await status({
      DescribeStacks: ({ StackName }) => noStack(StackName),
      GetServiceQuota: refusal('NoSuchResourceException', 'No applied value'),
      GetAWSDefaultServiceQuota: { Quota: { Value: 0 } },
    });
    expect(about('Docker')).toMatch(/^problem.*not installed[\s\S]*CDK_DOCKER/);
    expect(about('Bootstrap')).toMatch(/^problem[\s\S]*npx cdk bootstrap/);
    expect(about('Quota')).toMatch(/^warning.*L-DB2E81BA\) in us-east-1 is 0 vCPUs. One g4dn.xlarge needs 4/);
    expect(about('Quota')).toMatch(/--desired-value 8[\s\S]*CPU lane[\s\S]*cpuOnly/);
  });

  test.each([
    [{ 'g4dn.xlarge': 'bc' }, /^ok .*offers "g4dn.xlarge" in us-east-1a or us-east-1b.\n$/],
    [
      { 'g4dn.xlarge': 'c', 'g5.xlarge': 'a' },
      /^warning .*in us-east-1c, but not in us-east-1a or us-east-1b.*\n.*from "g5.xlarge".*workerZones/,
    ],
    [
      { 'g6.xlarge': 'a', 'g5.xlarge': 'c', 'c5.xlarge': 'a' },
      /^problem .*not offer g4dn.xlarge in us-east-1.\n +Choose instanceTypes from "g6.xlarge".\n$/,
    ],
    [{}, /^problem .*\n.*another region/],
  ])('a region that offers %j is judged by its first two zones', async (offered, said) => {
    const { about } = await status({ DescribeStacks: bootstrapped, ...accountWith({ offered }) });
    expect(about('Region')).toMatch(said);
  });

  test('a Docker that is not running is told from one that is not there', async () => {
    docker('echo "Cannot connect to the Docker daemon" >&2; exit 1');
    const { about } = await status({ DescribeStacks: bootstrapped });
    expect(about('Docker')).toMatch(/not running.*\n.*Cannot connect to the Docker daemon\n.*Start it/);
  });

  test('credentials that do not work are not taken for a missing stack', async () => {
    const { about, problems } = await status({
      DescribeStacks: refusal('ExpiredToken', 'The token is expired'),
    });
    expect([problems, about('AWS')]).toEqual([['AWS'], expect.stringContaining('The token is expired')]);
  });

  test.each([
    [
      'The specified instance type g4dn.xlarge is not valid (Service: AutoScaling)',
      'does not offer that type',
    ],
    [FREE_PLAN, 'm7i-flex.large'],
  ])('a deploy that EC2 refused has its remedy: %s', async (ResourceStatusReason, remedy) => {
    const { about } = await status({
      DescribeStacks: { Stacks: [{ ...stackWith(place, 'ROLLBACK_COMPLETE'), Outputs: [] }] },
      DescribeStackEvents: {
        StackEvents: [{ LogicalResourceId: 'Group', ResourceStatus: 'CREATE_FAILED', ResourceStatusReason }],
      },
    });
    expect(about('Stack')).toContain(remedy);
  });

  test("a failed deploy is explained by its first failure, and not by that one's echoes or an older deploy's", async () => {
    const event = (LogicalResourceId, ResourceStatus, ResourceStatusReason = '') => ({
      LogicalResourceId,
      ResourceStatus,
      ResourceStatusReason,
    });
    const { about } = await status({
      DescribeStacks: { Stacks: [{ ...stackWith(place, 'ROLLBACK_COMPLETE'), Outputs: [] }] },
      DescribeStackEvents: {
        StackEvents: [
          event('Tensorlane', 'ROLLBACK_IN_PROGRESS'),
          event('Rule', 'CREATE_FAILED', 'A later failure'),
          event('Service', 'CREATE_FAILED', 'ECS Deployment Circuit Breaker was triggered'),
          event('Api', 'CREATE_FAILED', 'Resource creation cancelled'),
          event('Tensorlane', 'CREATE_IN_PROGRESS', 'User Initiated'),
          event('Vpc', 'CREATE_FAILED', 'An older failure'),
        ],
      },
    });
    expect(about('Stack')).toMatch(
      /^problem.*ROLLBACK_COMPLETE.\n +Service: ECS Deployment.*\n.*logs worker/,
    );
  });
});

describe('a deployment', () => {
  test('that sleeps has no problem', async () => {
    const { findings } = await status();
    expect(findings.filter(({ level }) => level !== 'ok')).toMatchObject([
      { subject: 'Models', level: 'warning' },
    ]);
  });

  test('is judged by its own zones and types', async () => {
    const { about } = await status({
      DescribeStacks: { Stacks: [stackWith({ ...place, instanceTypes: ['g4dn.xlarge', 'g6.2xlarge'] })] },
      ...accountWith({ offered: { 'g4dn.xlarge': 'c' } }),
    });
    expect(about('Region')).toMatch(/^warning +Region +EC2 does not offer g6.2xlarge in us-east-1.\n/);
  });

  test.each([
    [{}, { concurrency: 67 }, /^ok .*runs 67 .*needs 67.\n$/],
    [
      {},
      { concurrency: 10 },
      /^warning .*runs 10 .*needs 67.*\n.*lambda --quota-code L-B99A9384 --desired-value 1000 /,
    ],
    [{ requestsPerWorker: 1, maxRequestsPerSecond: 995 }, { concurrency: 100 }, /^warning .*needs 103/],
    [
      { requestsPerWorker: 100 },
      { reserved: 900 },
      /^warning .*runs 100 .*needs 203.*\n.*--desired-value 1103 /,
    ],
  ])("with the settings %j compares its load with Lambda's %j", async (settings, limits, said) => {
    const { about } = await status({
      DescribeStacks: { Stacks: [stackWith({ ...place, ...settings })] },
      ...accountWith(limits),
    });
    expect(about('Lambda')).toMatch(said);
  });

  test('with one check refused still gets the others', async () => {
    const { about } = await status({ ListTasks: undefined });
    expect(about('Tasks')).toMatch(/^unknown.*Not allowed to call ListTasks/);
    expect(about('Instances')).toMatch(/^ok/);
  });

  test.each([
    ['You have requested more vCPU capacity than your current vCPU limit of 0 allows', 'Ask for the quota'],
    [FREE_PLAN, '"cpuOnly": true and "instanceTypes": ["m7i-flex.large"]'],
    [
      'We currently do not have sufficient g4dn.xlarge capacity in the Availability Zone',
      'List more instanceTypes',
    ],
    [
      'Your requested instance type (g6.xlarge) is not supported in your requested Availability Zone',
      'other workerZones',
    ],
  ])("that EC2 gives no instance quotes EC2's reason: %s", async (reason, remedy) => {
    const { about, problems } = await status({
      DescribeAutoScalingGroups: group(1),
      DescribeScalingActivities: failedLaunch(reason),
    });
    expect(problems).toEqual(['Instances']);
    expect(about('Instances').split('\n').slice(1, 3)).toEqual([
      expect.stringContaining(reason),
      expect.stringContaining(remedy),
    ]);
  });

  test('tells an instance that is booting from one that is stuck', async () => {
    const seen = (minutes) => ({ firstSeenAt: Date.now() - minutes * MINUTE, shortStarts: 0 });
    await bucket.putJson('state/scaler.json', {
      version: 1,
      instances: { 'i-new': seen(2), 'i-old': seen(12) },
    });
    const { about } = await status({ DescribeAutoScalingGroups: group(2, 'i-new', 'i-old') });
    expect(about('Instances')).toMatch(/^ok.*i-new is starting.*\nproblem.*i-old has run for 12m/);
  });

  describe('with an instance that never got a task', () => {
    const stuck = async (GetConsoleOutput) => {
      const instances = { 'i-old': { firstSeenAt: Date.now() - 12 * MINUTE, shortStarts: 0 } };
      await bucket.putJson('state/scaler.json', { version: 1, instances });
      return (await status({ DescribeAutoScalingGroups: group(1, 'i-old'), GetConsoleOutput })).about(
        'Instances',
      );
    };
    const quoted = (text) => text.match(/(?<=^ +> ).*/gm);

    test('quotes what its console says of the boot, once, and as plain text', async () => {
      const tries = [1, 2, 3].flatMap((n) => [
        `[   ${n}0.512345] tensorlane-boot[${n}01]: iptables: No chain/target/match by that name.\u0007`,
        '[\u001b[0;1;31mFAILED\u001b[0m] Failed to start ecs.service',
      ]);
      const said = await stuck(
        consoleWith(['[    0.000000] Linux version 6.1', ...tries, 'ip-10-0-0-1 login:'], 'true'),
      );
      expect(quoted(said)).toEqual([
        'tensorlane-boot: iptables: No chain/target/match by that name.\\x07',
        '[FAILED] Failed to start ecs.service',
      ]);
    });

    test('quotes the last eight lines, cut short, when none stands out', async () => {
      const lines = Array.from({ length: 20 }, (_, n) => `${n} ${'x'.repeat(1000)}`);
      expect(quoted(await stuck(consoleWith(lines, 'true')))).toEqual(
        lines.slice(12).map((line) => line.slice(0, 300)),
      );
    });

    test('still names it when the console may not be read', async () => {
      expect(await stuck(undefined)).toMatch(
        /^problem.*i-old has run.*\n.*not read: Not allowed to call GetConsoleOutput/,
      );
    });
  });

  test('quotes the saved console of the instance that was last ended', async () => {
    const backOff = { failures: 1, retryAt: Date.now() + 5 * MINUTE, instanceId: 'i-gone' };
    await bucket.putJson('state/scaler.json', { version: 1, backOff });
    const { about } = await status({ GetConsoleOutput: consoleWith(['NVRM: no GPU found'], 'false') });
    expect(about('Instances')).toMatch(/console of i-gone says:\n +> NVRM: no GPU found\n/);
  });

  test.each([
    ['g5.xlarge', 5, /^ok .*i-1 dates from before the last deploy. It is being replaced/],
    ['c6i.xlarge', 5, /^warning .*i-1 has no GPU.*\n.*"cpuOnly": true in cdk.json/],
    ['g5.xlarge', 61, /^warning .*Nothing replaced it[\s\S]*terminate-instance.*--instance-id i-1/],
  ])(
    'says what becomes of a %s, %i minutes after a deploy of another type',
    async (InstanceType, minutes, said) => {
      await bucket.putJson('state/scaler.json', {
        version: 1,
        replacing: { since: Date.now() - minutes * MINUTE },
      });
      const AutoScalingGroups = [
        {
          Instances: [{ InstanceId: 'i-1', LifecycleState: 'InService', InstanceType }],
          MixedInstancesPolicy: { LaunchTemplate: { Overrides: [{ InstanceType: 'g4dn.xlarge' }] } },
        },
      ];
      expect((await status({ DescribeAutoScalingGroups: { AutoScalingGroups } })).about('Instances')).toMatch(
        said,
      );
    },
  );

  test('says how long the scaler will wait after unhealthy instances', async () => {
    await bucket.putJson('state/scaler.json', {
      version: 1,
      backOff: { failures: 3, retryAt: Date.now() + 20.5 * MINUTE },
    });
    expect((await status()).about('Instances')).toMatch(/^problem.*After 3 instances.*waits for (19|20)m/);
  });

  test('whose task keeps dying gives the count, the reason and its last words, and ignores ordinary stops', async () => {
    const task = (id, minutesAgo, stopCode, exitCode) => ({
      taskArn: `arn:aws:ecs:us-east-1:1:task/cluster/${id}`,
      stoppedAt: Date.now() / 1000 - minutesAgo * 60,
      stopCode,
      stoppedReason:
        stopCode === 'EssentialContainerExited' ? 'Essential container in task exited' : 'Stopped',
      containers: [{ exitCode }],
    });
    const tasks = [
      task('a', 9, 'EssentialContainerExited', 137),
      task('b', 5, 'EssentialContainerExited', 1),
      task('c', 2, 'EssentialContainerExited', 0),
      task('d', 1, 'SpotInterruption', 143),
    ];
    const { about } = await status({
      ListTasks: { taskArns: tasks.map(({ taskArn }) => taskArn) },
      DescribeTasks: { tasks },
      GetLogEvents: ({ logStreamName }) => ({
        events: [
          { message: `error: nvidia-smi shows no GPU in ${logStreamName}\u001b[2J` },
          { message: '{"_aws":{}}' },
        ],
      }),
    });
    expect(about('Tasks')).toMatch(/^problem +Tasks +2 tasks failed, the last 5m.*exit code 1\n/);
    expect(about('Tasks')).toContain('> error: nvidia-smi shows no GPU in tensorlane/worker/b\\x1b[2J\n');
  });

  test('sorts its models into sound, behind, broken and unchecked', async () => {
    const good = { version: 1, state: 'available' };
    const bad = { version: 2, state: 'failed', reason: 'no variables' };
    const models = { sound: [1, good], behind: [1, bad, good], broken: [undefined, bad] };
    for (const [name, [defaultVersion, ...versions]] of Object.entries(models)) {
      await bucket.putJson(`state/descriptions/${name}.json`, { version: 1, name, defaultVersion, versions });
    }
    await bucket.put('models/unchecked/1/saved_model.pb', '');
    expect((await status()).findings.filter(({ subject }) => subject === 'Models')).toMatchObject([
      { level: 'ok', message: 'Serving "sound".' },
      {
        level: 'warning',
        message: expect.stringContaining('"behind" serves version 1'),
        details: ['Version 2: no variables'],
      },
      {
        level: 'problem',
        message: expect.stringContaining('"broken"'),
        details: ['Version 2: no variables'],
      },
      { level: 'warning', message: expect.stringContaining('"unchecked"') },
    ]);
  });

  test('warns of work that waits with no worker up', async () => {
    storage.queues.batch.send('{}');
    expect((await status()).about('Queues')).toMatch(/^warning.*0 requests, 1 file and 0 shards/);
  });
});

describe('a deployment with a CPU lane', () => {
  const DescribeStacks = {
    Stacks: [stackWith({ ...place, cpuLane: { functionName: 'lane', memoryMb: 3008 } })],
  };
  const reachable = { DescribeStacks, '/v1/fleet/lane': { state: 'reachable' } };
  const remember = (lane) =>
    bucket.putJson('state/scaler.json', {
      version: 1,
      lane: { load: 4, breakEvenLoad: 2.38, models: [], ...lane },
    });

  test('says that the lane answers, and which models it leaves to the fleet', async () => {
    for (const [name, unfit] of [['small'], ['large', { kind: 'too-large', reason: 'It needs 9 GB.' }]]) {
      await bucket.put(`models/${name}/1/saved_model.pb`, '');
      await bucket.putJson(`state/verdicts/${name}.json`, { version: 1, unfit });
    }
    expect((await status(reachable)).about('Lane')).toMatch(
      /^ok .*It answers.*No worker is needed.\nok .*leaves 1 model.*\n +"large": It needs 9 GB.\n$/,
    );
  });

  test('says why a worker answers', async () => {
    await remember({ reason: { kind: 'unfit', model: 'large' } });
    await bucket.putJson('workers/heartbeats/w.json', {
      version: 1,
      id: 'w',
      state: 'ready',
      models: [],
      inFlight: 0,
      startedAt: 0,
    });
    expect((await status(reachable)).about('Lane')).toMatch(
      /stands by.*"large" is in use.*\n.*is 4.0 .* as 2.4/,
    );
  });

  test('has a problem when the gateway cannot reach the lane', async () => {
    const { about, problems } = await status({
      DescribeStacks,
      '/v1/fleet/lane': { state: 'unreachable', reason: 'ENETUNREACH' },
    });
    expect([problems, about('Lane')]).toEqual([['Lane'], expect.stringContaining('ENETUNREACH')]);
  });

  test.each([
    ['would only be cheaper', { reason: { kind: 'cheaper' } }, []],
    ['is needed', { reason: { kind: 'jobs' }, needed: {} }, ['Instances']],
  ])(
    'with no GPU quota, and a worker that %s, has a problem only if work waits',
    async (_, lane, problems) => {
      await remember(lane);
      const refused = {
        GetServiceQuota: { Quota: { Value: 0 } },
        DescribeAutoScalingGroups: group(1),
        DescribeScalingActivities: failedLaunch('You have requested more vCPU capacity than your limit of 0'),
      };
      expect((await status({ ...reachable, ...refused })).problems).toEqual(problems);
    },
  );
});

test('status finds a running dev, and does not wake it', async () => {
  const env = { AWS_ENDPOINT_URL_S3: undefined, AWS_ENDPOINT_URL_SQS: undefined };
  const dev = await startDev(['--asleep', '--no-cpu-lane'], { env });
  const { code, stdout } = await tensorlane(['status', '--json'], { env: { ...env, ...dev.env } });
  expect(JSON.parse(stdout).findings.map(({ subject, level }) => `${subject} ${level}`)).toEqual([
    'API ok',
    'Workers ok',
    'Queues ok',
    'Models warning',
  ]);
  expect([code, dev.log().includes('Waking')]).toEqual([0, false]);
});
