/** A Python model's environment on its way through the bucket, with each call held to its role's own policy. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Template } from 'aws-cdk-lib/assertions';
import { AccountRootPrincipal, Role } from 'aws-cdk-lib/aws-iam';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { call, eventually, scratchFolder, tensorlane } from '../support/tensorlane.ts';
import { deploy } from './account/deploy.ts';
import { newDeployment } from './stacks.ts';
import { resourcesOf } from './template.ts';

test('a publisher writes an environment, and a worker unpacks it and cannot change it', async () => {
  const aws = await deploy({ cpuOnly: true, auth: 'token', cpuLane: false });
  const { stack, tensorlane: construct } = newDeployment();
  construct.grantPublishModels(new Role(stack, 'Trainer', { assumedBy: new AccountRootPrincipal() }));
  const resources = Object.entries(Template.fromStack(stack).toJSON().Resources);
  Object.assign(aws.template.Resources, Object.fromEntries(resources.filter(([id]) => /^Trainer/.test(id))));
  const keyOf = (name) => resourcesOf(aws.template, 'IAM::Role').find(({ id }) => id.includes(name)).id;

  const model = scratchFolder();
  writeFileSync(join(model, 'model.py'), 'def predict(instances):\n    return [x + 1 for x in instances]\n');
  const pushed = await tensorlane(['push', model, '--name', 'next', '--stack', 'Tensorlane', '--no-wait'], {
    env: { ...aws.ownerEnv, AWS_ACCESS_KEY_ID: keyOf('Trainer') },
  });
  expect(pushed).toMatchObject({ code: 0, stderr: expect.stringContaining('Published its environment') });

  await aws.boot(await eventually(async () => (await aws.instances())[0]));
  await aws.tick();
  const predict = () =>
    call(`${aws.url}/v1/models/next:predict`, { instances: [1] }, { authorization: 'Bearer a-token' });
  expect(await eventually(async () => (await predict()).json.predictions)).toEqual([2]);
  expect(aws.lines.join('\n')).toContain('Unpacking a Python environment from the bucket');
  expect(aws.lines.join('\n')).not.toContain('built from its lock');
  expect([...aws.denied]).toEqual([]);

  const credentials = { accessKeyId: keyOf('TaskRole'), secretAccessKey: 'test' };
  const asWorker = new Bucket(
    createS3Client({ endpoint: aws.ownerEnv.AWS_ENDPOINT_URL, credentials }),
    aws.bucket.name,
  );
  const [{ key }] = await asWorker.list('environments/');
  await expect(asWorker.put(key, 'other')).rejects.toThrow('Access Denied');
  await expect(asWorker.delete(key)).rejects.toThrow('Access Denied');
}, 600_000);
