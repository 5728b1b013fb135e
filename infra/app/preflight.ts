import { EC2Client } from '@aws-sdk/client-ec2';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { ServiceQuotasClient } from '@aws-sdk/client-service-quotas';
import { Annotations, Token } from 'aws-cdk-lib';
import { messageOf } from '../../contracts/errors.ts';
import { withDefaults } from '../settings.ts';
import {
  type AccountFinding,
  checkConcurrency,
  checkOfferings,
  checkQuota,
  checkZonesKept,
} from './account-checks.ts';
import type { TensorlaneStack } from './stack.ts';

/**
 * Says at synthesis what the account would otherwise show only after the image has been pushed, or under load. It stops
 * only a fleet that the region can never run: a quota may be granted after the deploy.
 */
export async function preflight(stack: TensorlaneStack, account: string, region?: string): Promise<void> {
  const { instanceTypes, spot, limits, maxRequestsPerSecond, cpuLane, availabilityZones } = withDefaults(
    stack.props,
  );
  const names = stack.props.workerZones ?? stack.tensorlane.vpc.availabilityZones;
  const zones = names.some(Token.isUnresolved) ? undefined : names;
  const annotations = Annotations.of(stack);
  const unlessFailed = <T>(subject: string, check: Promise<T>): Promise<T | undefined> =>
    check.catch((error) => void annotations.addInfo(`${subject} was not checked: ${messageOf(error)}`));
  const fleet = { instanceTypes, spot, zones, maxRequestsPerSecond, hasLane: cpuLane, ...limits };
  const ec2 = new EC2Client({ region });
  const [quota, offerings, concurrency, zonesKept] = await Promise.all([
    unlessFailed('The vCPU quota', checkQuota(new ServiceQuotasClient({ region }), fleet)),
    unlessFailed("The region's list of instance types", checkOfferings(ec2, fleet)),
    unlessFailed("Lambda's concurrency", checkConcurrency(new LambdaClient({ region }), fleet)),
    availabilityZones &&
      unlessFailed('availabilityZones', checkZonesKept(ec2, stack.stackName, availabilityZones)),
  ]);

  const textOf = ({ message, remedy }: AccountFinding): string => `${message}\n${remedy}`;
  if (offerings?.level === 'problem') return annotations.addError(textOf(offerings));
  // With `--profile`, this process may hold another account's credentials.
  if ((quota?.account ?? account) !== account) return;
  for (const [id, finding] of Object.entries({ quota, offerings, concurrency, zonesKept })) {
    if (finding && finding.level !== 'ok') annotations.addWarningV2(`tensorlane:${id}`, textOf(finding));
  }
}
