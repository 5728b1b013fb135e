/** What `cdk deploy` needs, and what the fleet needs after it. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { CloudFormationClient } from '@aws-sdk/client-cloudformation';
import { EC2Client } from '@aws-sdk/client-ec2';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { ServiceQuotasClient } from '@aws-sdk/client-service-quotas';
import {
  type AccountFinding,
  type ApiLoad,
  checkConcurrency,
  checkOfferings,
  checkQuota,
  type FleetSize,
} from '../../infra/app/account-checks.ts';
import type { Checks, Verdict } from './finding.ts';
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

/** What the account and the region allow. `zones` are those of a fleet that has been deployed. */
export function accountChecks(
  region: string | undefined,
  fleet: FleetSize & ApiLoad,
  zones?: () => Promise<readonly string[]>,
): Checks {
  const verdicts = ({ level, message, remedy }: AccountFinding): Verdict[] => [
    { level, message, details: remedy?.split('\n') },
  ];
  return {
    Region: async () =>
      verdicts(await checkOfferings(new EC2Client({ region }), { ...fleet, zones: await zones?.() })),
    Quota: async () => verdicts(await checkQuota(new ServiceQuotasClient({ region }), fleet)),
    Lambda: async () => verdicts(await checkConcurrency(new LambdaClient({ region }), fleet)),
  };
}
