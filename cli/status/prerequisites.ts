/** What `cdk deploy` needs, and what the fleet needs after it. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { CloudFormationClient } from '@aws-sdk/client-cloudformation';
import { ServiceQuotasClient } from '@aws-sdk/client-service-quotas';
import { checkQuota, type FleetSize } from '../../infra/app/quota.ts';
import type { Verdict } from './finding.ts';
import { findStack } from './stack.ts';

const BOOTSTRAP_STACK = 'CDKToolkit';

export async function checkDocker(): Promise<Verdict[]> {
  const program = process.env.CDK_DOCKER || 'docker';
  try {
    await promisify(execFile)(program, ['info'], { timeout: 20_000 });
    return [{ level: 'ok', message: `${program} is running.` }];
  } catch (error) {
    const { code, stderr = '' } = error as { code?: unknown; stderr?: string };
    const missing = code === 'ENOENT';
    return [
      {
        level: 'problem',
        message: `${program} is not ${missing ? 'installed' : 'running'}, and cdk deploy builds the image with it.`,
        details: [
          ...stderr.split('\n').filter(Boolean).slice(0, 2),
          `${missing ? 'Install' : 'Start'} it, or set CDK_DOCKER to finch or podman.`,
        ],
      },
    ];
  }
}

export async function checkBootstrap(client: CloudFormationClient): Promise<Verdict[]> {
  const region = await client.config.region();
  const status = (await findStack(client, BOOTSTRAP_STACK))?.StackStatus ?? 'missing';
  if (/^(CREATE|UPDATE|UPDATE_ROLLBACK)_COMPLETE$/.test(status))
    return [{ level: 'ok', message: `${region} is ready for the CDK.` }];
  return [
    {
      level: 'problem',
      message: `The CDK's ${BOOTSTRAP_STACK} stack in ${region} is ${status}.`,
      details: ['Run once: npx cdk bootstrap'],
    },
  ];
}

export async function checkVcpuQuota(region: string, fleet: FleetSize): Promise<Verdict[]> {
  const { message, remedy, workersAllowed } = await checkQuota(new ServiceQuotasClient({ region }), fleet);
  if (remedy === undefined) return [{ level: 'ok', message }];
  return [{ level: workersAllowed === 0 ? 'problem' : 'warning', message, details: remedy.split('\n') }];
}
