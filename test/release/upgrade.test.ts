/** What CloudFormation would do to a released stack, by the CDK's own diff and the resource schemas that it carries. */
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { fullDiff } from '@aws-cdk/cloudformation-diff';
import { describe, expect, test } from '@jest/globals';
import { Template } from 'aws-cdk-lib/assertions';
import { packagePath } from '../../contracts/installation.ts';
import { readContext } from '../../infra/app/context.ts';
import { TensorlaneStack } from '../../infra/app/stack.ts';
import { newApp } from '../infra/stacks.ts';
import { ACCOUNT, physicalName, REGION, resourcesOf } from '../infra/template.ts';
import { releases } from './support/releases.ts';

/** These never change in place. Each deploy makes a new revision, and what uses it moves over with no gap. */
const REVISIONS = ['AWS::ECS::TaskDefinition', 'AWS::ApiGateway::Deployment', 'AWS::Lambda::Version'];
/** Removed on purpose: a wording of API Gateway's 413, which it does not let be changed. */
const REMOVED = ['TensorlaneApiRestApiTooLargeC8B55F65'];
const HARMLESS = ['NO_CHANGE', 'WILL_CREATE', 'WILL_UPDATE'];

const stacksOf = (version) =>
  JSON.parse(gunzipSync(readFileSync(packagePath('test/release/templates', `${version}.json.gz`))));

function templateNow(context, change = (_stack) => {}) {
  const stack = new TensorlaneStack(newApp(context), readContext(context), {
    account: ACCOUNT,
    region: REGION,
  });
  change(stack);
  return Template.fromStack(stack).toJSON();
}

/** Each resource that an update would or might replace, or would remove. */
function losses(before, after) {
  return Object.entries(fullDiff(before, after).resources.changes)
    .filter(([id]) => !REMOVED.includes(id))
    .filter(
      ([, change]) => !HARMLESS.includes(change.changeImpact) && !REVISIONS.includes(change.oldResourceType),
    )
    .map(([id, { changeImpact, propertyUpdates }]) => {
      const causes = Object.keys(propertyUpdates).filter(
        (name) => !HARMLESS.includes(propertyUpdates[name].changeImpact),
      );
      return `${changeImpact} ${id} ${causes}`;
    });
}

describe.each(releases())('a stack of release %s', (version) => {
  test.each(stacksOf(version))(
    'with $name updates with nothing replaced or removed',
    ({ context, template }) => {
      expect(losses(template, templateNow(context))).toEqual([]);
    },
  );
});

const [plain, , named] = stacksOf('0.1.0');
const zones = (letters) => [...letters].map((letter) => REGION + letter);

describe('the comparison finds', () => {
  test('subnets whose ranges move, and what is made from them', () => {
    const found = losses(named.template, templateNow({ ...named.context, availabilityZones: zones('cadb') }));
    expect(found).toContainEqual(
      expect.stringMatching(/^WILL_REPLACE \w+GatewaySubnet1Subnet\w+ CidrBlock$/),
    );
    expect(found).toContainEqual(
      expect.stringMatching(/^WILL_REPLACE \w+RouteTableAssociation\w+ SubnetId$/),
    );
  });

  test('a bucket that gets a name, and a queue that gets another logical ID', () => {
    const after = templateNow(plain.context, ({ tensorlane }) => {
      tensorlane.bucket.node.defaultChild.bucketName = 'named';
      tensorlane.node
        .findChild('Queues')
        .node.findChild('Shards')
        .node.defaultChild.overrideLogicalId('Moved');
    });
    expect(losses(plain.template, after)).toEqual(
      expect.arrayContaining([
        'WILL_REPLACE TensorlaneStorageBucketA5C7C0F3 BucketName',
        expect.stringMatching(/^WILL_DESTROY TensorlaneQueuesShards85035B44/),
      ]),
    );
  });
});

describe.each([
  ['default', plain],
  ['named', named],
])('a stack of 0.1.0 in %s zones', (_, { context, template: released }) => {
  const [added, swapped] = ['abc', 'fc'].map((letters) =>
    templateNow({ ...context, workerZones: zones(letters) }),
  );

  test('gains a zone, and swaps one, with nothing of its own replaced', () => {
    expect([losses(released, added), losses(released, swapped)]).toEqual([[], []]);
    expect(
      losses(added, swapped).filter((loss) => !/^WILL_DESTROY \w+WorkersInuseast1[ab]/.test(loss)),
    ).toEqual([]);
  });

  test('runs its workers in just those zones, each with a public address and a route out', () => {
    const [{ VPCZoneIdentifier }] = resourcesOf(swapped, 'AutoScaling::AutoScalingGroup');
    const find = (type, isIt) => resourcesOf(swapped, `EC2::${type}`).find(isIt);
    const placements = VPCZoneIdentifier.map((subnet) => {
      const { RouteTableId } = find('SubnetRouteTableAssociation', ({ SubnetId }) => SubnetId === subnet);
      const route = find('Route', (each) => each.RouteTableId === RouteTableId);
      expect(find('VPCEndpoint', () => true).RouteTableIds).toContain(RouteTableId);
      return [
        find('Subnet', ({ id }) => physicalName(id) === subnet).AvailabilityZone,
        route.DestinationCidrBlock,
      ];
    });
    expect(placements).toEqual(zones('fc').map((zone) => [zone, '0.0.0.0/0']));
    expect(find('LaunchTemplate', () => true).LaunchTemplateData.NetworkInterfaces).toMatchObject([
      { AssociatePublicIpAddress: true },
    ]);
  });

  // CloudFormation makes the new subnets before it deletes the old.
  test('never gives one range to two subnets', () => {
    const subnets = [released, added, swapped].flatMap((template) => resourcesOf(template, 'EC2::Subnet'));
    const count = (key) => new Set(subnets.map(key)).size;
    expect(
      subnets.filter(
        ({ CidrBlock }) => !/^10\.0\.\d+\.0\/22$/.test(CidrBlock) || CidrBlock.split('.')[2] % 4,
      ),
    ).toEqual([]);
    expect(count(({ CidrBlock }) => CidrBlock)).toBe(count(({ id }) => id));
  });
});
