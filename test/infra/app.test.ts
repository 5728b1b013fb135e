import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { accountWith, startScriptedAws } from '../support/scripted-aws.ts';
import { synthesize } from '../support/synthesize.ts';
import { scratchFolder } from '../support/tensorlane.ts';
import { ACCOUNT } from './template.ts';

const aws = await startScriptedAws();

test("cdk synth works with cdk.json's settings and no Docker, and warns only of a GPU quota of 0", async () => {
  aws.replies = {
    ...accountWith(),
    GetCallerIdentity: { Account: ACCOUNT, Arn: `arn:aws:iam::${ACCOUNT}:user/me` },
    GetServiceQuota: ({ QuotaCode }) => ({ Quota: { Value: QuotaCode === 'L-DB2E81BA' ? 0 : 64 } }),
  };
  const out = scratchFolder();
  // The app in cdk.json would first build, under the feet of the other tests.
  const args = ['synth', '--quiet', '--app', 'node dist/cdk-app.js', '--output', out];
  const { stdout, stderr } = await promisify(execFile)(packagePath('node_modules/.bin/cdk'), args, {
    cwd: packagePath(),
    env: {
      ...process.env,
      ...aws.env,
      CDK_HOME: scratchFolder(),
      CDK_DOCKER: 'false',
      CDK_DISABLE_VERSION_CHECK: 'true',
    },
  });
  expect((stdout + stderr).match(/^WARNING/gm)).toHaveLength(1);
  expect(stdout + stderr).toMatch(
    /\(L-DB2E81BA\) in us-east-1 is 0 vCPUs. One g4dn.xlarge needs 4, and 2 need 8/,
  );
  expect(existsSync(join(out, 'Tensorlane.template.json'))).toBe(true);
});

describe('the checks of the account', () => {
  const quotaOf = (account) => ({
    Quota: { Value: 8, QuotaArn: `arn:aws:servicequotas:us-east-1:${account}:ec2/L-DB2E81BA` },
  });

  /** What the app attaches to the stack for the CDK's command line to print, each as `LEVEL text`. */
  async function notes(replies, context = {}) {
    aws.replies = { GetServiceQuota: quotaOf(ACCOUNT), ...replies };
    const env = { ...aws.env, CDK_DEFAULT_ACCOUNT: ACCOUNT, CDK_DEFAULT_REGION: 'us-east-1' };
    const { read } = await synthesize(context, env);
    return read('Tensorlane.metadata.json')
      ['/Tensorlane'].filter(({ type }) => /error|warning|info/.test(type))
      .map(({ type, data }) => `${type.split(':').at(-1)} ${data}`);
  }

  test("stop a fleet that the region can never run, whoever's credentials they hold", async () => {
    const account = {
      ...accountWith({ offered: { 'g6.xlarge': 'a' } }),
      GetServiceQuota: quotaOf('999999999999'),
    };
    expect(await notes(account)).toEqual([
      'error EC2 does not offer g4dn.xlarge in us-east-1.\nChoose instanceTypes from "g6.xlarge".',
    ]);
  });

  test("warn of the chosen zones, and of a new account's concurrency", async () => {
    const account = {
      ...accountWith({ offered: { 'g4dn.xlarge': 'ab' }, concurrency: 10 }),
      DescribeSubnets: { subnetSet: [] },
    };
    expect(await notes(account, { availabilityZones: 'us-east-1c,us-east-1d' })).toEqual([
      expect.stringMatching(/^warning .*but not in us-east-1c or us-east-1d/),
      expect.stringMatching(/^warning Lambda runs 10 functions/),
    ]);
  });

  test('warn of a change of availabilityZones, and not of workerZones', async () => {
    const subnetSet = [
      { availabilityZone: 'us-east-1a', cidrBlock: '10.0.12.0/22' },
      { availabilityZone: 'us-east-1b', cidrBlock: '10.0.8.0/22' },
    ];
    const account = { ...accountWith(), DescribeSubnets: { subnetSet } };
    const [first, more] = ['us-east-1b,us-east-1a', 'us-east-1b,us-east-1a,us-east-1c'];
    expect(await notes(account, { availabilityZones: more })).toEqual([
      expect.stringContaining(`Set availabilityZones to ${first}, and workerZones to ${more}.`),
    ]);
    expect(await notes(account, { availabilityZones: first, workerZones: more })).toEqual([]);
  });

  test('stop nothing when they may not be made', async () => {
    expect(await notes({ GetServiceQuota: undefined })).toEqual(
      Array(3).fill(expect.stringMatching(/^info .*was not checked/)),
    );
  });
});

test('a mistake ends the app with its message alone', async () => {
  await expect(synthesize({ instanceTypes: 'm5.large' })).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: .*\n- instanceTypes: "m5.large" has no GPU[^\n]*\n$/),
  });
});
