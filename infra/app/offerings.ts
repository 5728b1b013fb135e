import {
  DescribeAvailabilityZonesCommand,
  type EC2Client,
  paginateDescribeInstanceTypeOfferings,
} from '@aws-sdk/client-ec2';
import { hasGpu } from '../../contracts/aws/instance-types.ts';
import { quoteAll } from '../../contracts/errors.ts';
import { type AccountFinding, timeLimit } from './finding.ts';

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
export async function checkOfferings(
  client: EC2Client,
  { instanceTypes, zones }: Placement,
): Promise<AccountFinding> {
  const [region, ourZones, offerings] = await Promise.all([
    client.config.region(),
    zones ?? firstTwoZones(client),
    readOfferings(client, [...new Set([...instanceTypes, ...ALTERNATIVES])]),
  ]);
  return judge(instanceTypes, ourZones, region, offerings);
}

function judge(
  types: readonly string[],
  zones: readonly string[],
  region: string,
  offerings: Offerings,
): AccountFinding {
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
    ...(missing.some((type) => zonesOf(type).length > 0)
      ? ['Or put the workers in one of those zones, with availabilityZones.']
      : []),
  ];
  // Only the region's list is certain. Zones have other names in other accounts.
  const level = types.every((type) => zonesOf(type).length === 0) ? 'problem' : 'warning';
  return { level, message: faults.join(' '), remedy: remedies.join(' ') };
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
  const { AvailabilityZones = [] } = await client.send(
    new DescribeAvailabilityZonesCommand({ Filters }),
    timeLimit(),
  );
  return AvailabilityZones.flatMap(({ ZoneName }) => ZoneName ?? [])
    .sort()
    .slice(0, 2);
}
