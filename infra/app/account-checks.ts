/** Whether the account and the region can run the fleet. Synthesis and `tensorlane status` both make these checks. */

import {
  DescribeAvailabilityZonesCommand,
  DescribeSubnetsCommand,
  type EC2Client,
  paginateDescribeInstanceTypeOfferings,
} from '@aws-sdk/client-ec2';
import { GetAccountSettingsCommand, type LambdaClient } from '@aws-sdk/client-lambda';
import {
  GetAWSDefaultServiceQuotaCommand,
  GetServiceQuotaCommand,
  type ServiceQuota,
  type ServiceQuotasClient,
} from '@aws-sdk/client-service-quotas';
import { hasGpu, quotaOf, vcpusOf } from '../../contracts/aws/instance-types.ts';
import { quoteAll } from '../../contracts/errors.ts';

export interface AccountFinding {
  /** With a `problem`, no worker can start. */
  readonly level: 'ok' | 'warning' | 'problem';
  readonly message: string;
  /** Absent when all is well. */
  readonly remedy?: string;
}

/** Options for an AWS call, so that a check cannot hold up a deploy. */
function timeLimit(): { abortSignal: AbortSignal } {
  return { abortSignal: AbortSignal.timeout(5_000) };
}

/** Lambda starts ten calls a second for each one that it may run at once. */
const CALLS_A_SECOND_PER_SLOT = 10;
/** For the scaler, the authorizer and the dead letters. */
const OTHER_FUNCTIONS = 3;
const CONCURRENCY_QUOTA = { code: 'L-B99A9384', usual: 1000 };

export interface FleetSize {
  readonly instanceTypes: readonly string[];
  readonly spot: boolean;
  readonly maxWorkers: number;
  readonly hasLane?: boolean;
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
  const { instanceTypes, spot, maxWorkers } = fleet;
  const [type = ''] = instanceTypes;
  const { code, name } = quotaOf(type, spot);
  const region = await client.config.region();
  const { Value: vcpus = 0, QuotaArn } = await readQuota(client, code);
  const needed = vcpusOf(type) * maxWorkers;
  const level = vcpus < vcpusOf(type) ? 'problem' : vcpus < needed ? 'warning' : 'ok';
  const meanwhile = level === 'problem' ? untilGranted(type, fleet.hasLane) : '';
  return {
    account: QuotaArn?.split(':')[4] || undefined,
    level,
    message:
      `The quota "${name}" (${code}) in ${region} is ${vcpus} vCPUs. ` +
      `One ${type} needs ${vcpusOf(type)}${maxWorkers > 1 ? `, and ${maxWorkers} need ${needed}` : ''}.`,
    remedy: level === 'ok' ? undefined : askForMore('ec2', code, needed, region) + meanwhile,
  };
}

function untilGranted(type: string, hasLane = false): string {
  const onCpus = 'set "cpuOnly": true in cdk.json, and deploy.';
  if (!hasLane) return hasGpu(type) ? `\nUntil then, ${onCpus}` : '';
  return (
    '\nUntil then, the CPU lane answers live requests to the models that fit it. Batch jobs and other models wait ' +
    `for a worker.${hasGpu(type) ? ` To run those on CPUs, ${onCpus}` : ''}`
  );
}

/** Compares the account's Lambda concurrency with what the API needs. Each live request holds one call of the gateway. */
export async function checkConcurrency(client: LambdaClient, load: ApiLoad): Promise<AccountFinding> {
  const region = await client.config.region();
  const { AccountLimit = {} } = await client.send(new GetAccountSettingsCommand(), timeLimit());
  const { ConcurrentExecutions: quota = 0, UnreservedConcurrentExecutions: free = quota } = AccountLimit;
  const forRate = Math.ceil(load.maxRequestsPerSecond / CALLS_A_SECOND_PER_SLOT);
  const needed = Math.max(load.maxWorkers * load.requestsPerWorker, forRate) + OTHER_FUNCTIONS;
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

/** What to suggest in place of a type that is not offered. The cheapest of each kind come first. */
const ALTERNATIVES = [
  'g4dn.xlarge',
  'g6.xlarge',
  'g5.xlarge',
  'g6e.xlarge',
  'c6i.xlarge',
  'c5.xlarge',
  'c7i.xlarge',
  'm6i.xlarge',
];

export interface Placement {
  readonly instanceTypes: readonly string[];
  /** The workers' zones. A VPC that names none is in the region's first two. */
  readonly zones?: readonly string[];
}

/** The zones in which a region offers each type. */
type Offerings = ReadonlyMap<string, readonly string[]>;

/** Whether EC2 offers the fleet's instance types where the workers are to run. */
export async function checkOfferings(client: EC2Client, placement: Placement): Promise<AccountFinding> {
  const types = placement.instanceTypes;
  const [region, zones, offerings] = await Promise.all([
    client.config.region(),
    placement.zones ?? firstTwoZones(client),
    readOfferings(client, [...new Set([...types, ...ALTERNATIVES])]),
  ]);
  const zonesOf = (type: string): readonly string[] => offerings.get(type) ?? [];
  const isUsable = (type: string): boolean => zonesOf(type).some((zone) => zones.includes(zone));
  const ourZones = zones.join(' or ');
  const missing = types.filter((type) => !isUsable(type));
  if (missing.length === 0) return { level: 'ok', message: `EC2 offers ${quoteAll(types)} in ${ourZones}.` };

  const faults = missing.map((type) =>
    zonesOf(type).length === 0
      ? `EC2 does not offer ${type} in ${region}.`
      : `EC2 offers ${type} in ${zonesOf(type).join(', ')}, but not in ${ourZones}, where the workers run.`,
  );
  const others = ALTERNATIVES.filter((type) => isUsable(type) && hasGpu(type) === types.some(hasGpu));
  const remedies = [
    others.length > 0
      ? `Choose instanceTypes from ${quoteAll(others)}.`
      : 'Choose other instanceTypes, or another region.',
  ];
  if (missing.some((type) => zonesOf(type).length > 0)) {
    remedies.push('Or put the workers in one of those zones, with workerZones.');
  }
  // Only the region's list is certain. Zones have other names in other accounts.
  const level = types.every((type) => zonesOf(type).length === 0) ? 'problem' : 'warning';
  return { level, message: faults.join(' '), remedy: remedies.join(' ') };
}

/** Whether `availabilityZones` is as it was at the stack's first deploy, if there has been one. */
export async function checkZonesKept(
  client: EC2Client,
  stackName: string,
  zones: readonly string[],
): Promise<AccountFinding> {
  const Filters = [
    { Name: 'tag:aws:cloudformation:stack-name', Values: [stackName] },
    { Name: 'tag:aws-cdk:subnet-name', Values: ['Gateway'] },
  ];
  const { Subnets = [] } = await client.send(new DescribeSubnetsCommand({ Filters }), timeLimit());
  // The ranges rise with the zones' positions.
  const deployed = Subnets.toSorted((a, b) =>
    String(a.CidrBlock).localeCompare(String(b.CidrBlock), 'en', { numeric: true }),
  ).map(({ AvailabilityZone }) => AvailabilityZone);
  if (deployed.length === 0 || deployed.join() === zones.join())
    return { level: 'ok', message: 'The zones are kept.' };
  return {
    level: 'warning',
    message: `${stackName} was deployed in ${deployed.join(', ')}. Other availabilityZones would fail the update.`,
    remedy: `Set availabilityZones to ${deployed.join()}, and workerZones to ${zones.join()}.`,
  };
}

async function readOfferings(client: EC2Client, types: string[]): Promise<Offerings> {
  const offerings = new Map<string, string[]>();
  const pages = paginateDescribeInstanceTypeOfferings(
    { client },
    { LocationType: 'availability-zone', Filters: [{ Name: 'instance-type', Values: types }] },
    timeLimit(),
  );
  for await (const { InstanceTypeOfferings = [] } of pages) {
    for (const { InstanceType = '', Location = '' } of InstanceTypeOfferings)
      offerings.set(InstanceType, [...(offerings.get(InstanceType) ?? []), Location].sort());
  }
  return offerings;
}

async function firstTwoZones(client: EC2Client): Promise<string[]> {
  const Filters = [{ Name: 'zone-type', Values: ['availability-zone'] }];
  const command = new DescribeAvailabilityZonesCommand({ Filters });
  const { AvailabilityZones = [] } = await client.send(command, timeLimit());
  const names = AvailabilityZones.flatMap(({ ZoneName }) => ZoneName ?? []);
  return names.sort().slice(0, 2);
}
