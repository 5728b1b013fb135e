import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { startScriptedAws } from '../support/scripted-aws.ts';
import { synthesize } from '../support/synthesize.ts';
import { scratchFolder } from '../support/tensorlane.ts';
import { ACCOUNT } from './template.ts';

const aws = await startScriptedAws();

test("cdk synth works with cdk.json's settings and no Docker, and warns only of a GPU quota of 0", async () => {
  aws.replies = {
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

test('a mistake ends the app with its message alone', async () => {
  await expect(synthesize({ instanceTypes: 'm5.large' })).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: .*\n- instanceTypes: "m5.large" has no GPU[^\n]*\n$/),
  });
});
