import { EC2Client } from '@aws-sdk/client-ec2';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { ServiceQuotasClient } from '@aws-sdk/client-service-quotas';
import { Annotations, Token } from 'aws-cdk-lib';
import { messageOf } from '../../contracts/errors.ts';
import { withDefaults } from '../settings.ts';
import { type AccountFinding, checkConcurrency, checkOfferings, checkQuota } from './account-checks.ts';
import type { TensorlaneStack } from './stack.ts';

/**
 * Says at synthesis what the account would otherwise show only after the image has been pushed, or under load. It stops
 * only a fleet that the region can never run: a quota may be granted after the deploy.
 */
export async function preflight(stack: TensorlaneStack, account: string, region?: string): Promise<void> {
  const { instanceTypes, spot, limits, maxRequestsPerSecond } = withDefaults(stack.props);
  const { availabilityZones } = stack.tensorlane.vpc;
  const zones = availabilityZones.some(Token.isUnresolved) ? undefined : availabilityZones;
  const annotations = Annotations.of(stack);
  const skip =
    (subject: string) =>
    (error: unknown): undefined =>
      void annotations.addInfo(`${subject} was not checked: ${messageOf(error)}`);
  const [quota, offerings, concurrency] = await Promise.all([
    checkQuota(new ServiceQuotasClient({ region }), { instanceTypes, spot, ...limits }).catch(
      skip('The vCPU quota'),
    ),
    checkOfferings(new EC2Client({ region }), { instanceTypes, zones }).catch(
      skip("The region's list of instance types"),
    ),
    checkConcurrency(new LambdaClient({ region }), { maxRequestsPerSecond, ...limits }).catch(
      skip("Lambda's concurrency"),
    ),
  ]);

  const textOf = ({ message, remedy }: AccountFinding): string => `${message}\n${remedy}`;
  if (offerings?.level === 'problem') return annotations.addError(textOf(offerings));
  // With `--profile`, this process may hold another account's credentials.
  if ((quota?.account ?? account) !== account) return;
  for (const [id, finding] of Object.entries({ quota, offerings, concurrency })) {
    if (finding && finding.level !== 'ok') annotations.addWarningV2(`tensorlane:${id}`, textOf(finding));
  }
}
