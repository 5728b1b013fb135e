import {
  GetAWSDefaultServiceQuotaCommand,
  GetServiceQuotaCommand,
  type ServiceQuota,
  type ServiceQuotasClient,
} from '@aws-sdk/client-service-quotas';
import { hasGpu, quotaOf, vcpusOf } from '../../contracts/instance-types.ts';

const TIMEOUT_MS = 5_000;

export interface FleetSize {
  readonly instanceTypes: readonly string[];
  readonly spot: boolean;
  readonly maxWorkers: number;
}

export interface QuotaFinding {
  /** Whose quota was read. AWS does not say for one that is still at its default. */
  readonly account?: string;
  readonly workersAllowed: number;
  readonly message: string;
  /** Present when the quota is too small for the whole fleet. */
  readonly remedy?: string;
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
  const request =
    `Ask for more: aws service-quotas request-service-quota-increase --service-code ec2 ` +
    `--quota-code ${code} --desired-value ${needed} --region ${region}`;
  const meanwhile =
    hasGpu(type) && vcpus < vcpusOf(type) ? '\nUntil then: npx cdk deploy -c cpuOnly=true' : '';
  return {
    account: QuotaArn?.split(':')[4] || undefined,
    workersAllowed: Math.floor(vcpus / vcpusOf(type)),
    message:
      `The quota "${name}" (${code}) in ${region} is ${vcpus} vCPUs. ` +
      `One ${type} needs ${vcpusOf(type)}${maxWorkers > 1 ? `, and ${maxWorkers} need ${needed}` : ''}.`,
    remedy: vcpus < needed ? request + meanwhile : undefined,
  };
}

async function readQuota(client: ServiceQuotasClient, QuotaCode: string): Promise<ServiceQuota> {
  const input = { ServiceCode: 'ec2', QuotaCode };
  const options = { abortSignal: AbortSignal.timeout(TIMEOUT_MS) };
  try {
    return (await client.send(new GetServiceQuotaCommand(input), options)).Quota ?? {};
  } catch (error) {
    if ((error as Error).name !== 'NoSuchResourceException') throw error;
    return (await client.send(new GetAWSDefaultServiceQuotaCommand(input), options)).Quota ?? {};
  }
}
