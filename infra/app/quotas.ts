import { GetAccountSettingsCommand, type LambdaClient } from '@aws-sdk/client-lambda';
import {
  GetAWSDefaultServiceQuotaCommand,
  GetServiceQuotaCommand,
  type ServiceQuota,
  type ServiceQuotasClient,
} from '@aws-sdk/client-service-quotas';
import { hasGpu, quotaOf, vcpusOf } from '../../contracts/aws/instance-types.ts';
import { type AccountFinding, timeLimit } from './finding.ts';

/** Lambda starts ten calls a second for each one that it may run at once. */
const CALLS_A_SECOND_PER_SLOT = 10;
/** For the scaler, the authorizer and the dead letters. */
const OTHER_FUNCTIONS = 3;
const CONCURRENCY_QUOTA = { code: 'L-B99A9384', usual: 1000 };

export interface FleetSize {
  readonly instanceTypes: readonly string[];
  readonly spot: boolean;
  readonly maxWorkers: number;
}

export interface ApiLoad {
  readonly maxWorkers: number;
  readonly requestsPerWorker: number;
  readonly maxRequestsPerSecond: number;
}

export interface QuotaFinding extends AccountFinding {
  /** Whose quota was read. AWS does not say for one that is still at its default. */
  readonly account?: string;
}

/** Compares the account's vCPU quota with what the fleet's first choice of instance needs. */
export async function checkQuota(client: ServiceQuotasClient, fleet: FleetSize): Promise<QuotaFinding> {
  const {
    instanceTypes: [type = ''],
    spot,
    maxWorkers,
  } = fleet;
  const { code, name } = quotaOf(type, spot);
  const region = await client.config.region();
  const { Value: vcpus = 0, QuotaArn } = await readQuota(client, code);
  const needed = vcpusOf(type) * maxWorkers;
  const level = vcpus < vcpusOf(type) ? 'problem' : vcpus < needed ? 'warning' : 'ok';
  const meanwhile =
    hasGpu(type) && level === 'problem' ? '\nUntil then, set "cpuOnly": true in cdk.json, and deploy.' : '';
  return {
    account: QuotaArn?.split(':')[4] || undefined,
    level,
    message:
      `The quota "${name}" (${code}) in ${region} is ${vcpus} vCPUs. ` +
      `One ${type} needs ${vcpusOf(type)}${maxWorkers > 1 ? `, and ${maxWorkers} need ${needed}` : ''}.`,
    remedy: level === 'ok' ? undefined : askForMore('ec2', code, needed, region) + meanwhile,
  };
}

/** Compares the account's Lambda concurrency with what the API needs. Each live request holds one call of the gateway. */
export async function checkConcurrency(client: LambdaClient, load: ApiLoad): Promise<AccountFinding> {
  const region = await client.config.region();
  const { AccountLimit = {} } = await client.send(new GetAccountSettingsCommand(), timeLimit());
  const { ConcurrentExecutions: quota = 0, UnreservedConcurrentExecutions: free = quota } = AccountLimit;
  const needed =
    Math.max(
      load.maxWorkers * load.requestsPerWorker,
      Math.ceil(load.maxRequestsPerSecond / CALLS_A_SECOND_PER_SLOT),
    ) + OTHER_FUNCTIONS;
  const message = `Lambda runs ${free} functions at once in ${region}, and the API at full load needs ${needed}.`;
  if (free >= needed) return { level: 'ok', message };
  const desired = Math.max(CONCURRENCY_QUOTA.usual, quota - free + needed);
  return {
    level: 'warning',
    message: `${message} Calls past that get a 500, and live requests may never call for another worker.`,
    remedy: askForMore('lambda', CONCURRENCY_QUOTA.code, desired, region),
  };
}

function askForMore(service: string, code: string, value: number, region: string): string {
  return (
    `Ask for more: aws service-quotas request-service-quota-increase --service-code ${service} ` +
    `--quota-code ${code} --desired-value ${value} --region ${region}`
  );
}

async function readQuota(client: ServiceQuotasClient, QuotaCode: string): Promise<ServiceQuota> {
  const input = { ServiceCode: 'ec2', QuotaCode };
  const options = timeLimit();
  try {
    return (await client.send(new GetServiceQuotaCommand(input), options)).Quota ?? {};
  } catch (error) {
    if ((error as Error).name !== 'NoSuchResourceException') throw error;
    return (await client.send(new GetAWSDefaultServiceQuotaCommand(input), options)).Quota ?? {};
  }
}
