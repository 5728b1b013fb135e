import { Token } from 'aws-cdk-lib';
import * as ec2 from 'aws-cdk-lib/aws-ec2';
import { Construct } from 'constructs';
import { acknowledge } from './acknowledge.ts';
import type { Settings } from './settings.ts';

export const REST_PORT = 8501;
export const GRPC_PORT = 8500;

/**
 * The VPC's own zones get the ranges from 10.0.0.0 on, by their position, so a change of those zones would ask for
 * ranges that are in use. A zone that is added gets a range of the upper half by its letter, whatever the others are.
 */
function addedZoneRange(zone: string): string {
  const letter = zone.charCodeAt(zone.length - 1) - 'a'.charCodeAt(0);
  return `10.0.${128 + 4 * letter}.0/22`;
}

/**
 * Where the gateway and the workers run, with nothing billed by the hour. Workers reach AWS through their own public
 * addresses, and accept nothing from outside. The gateway reaches only them and S3.
 */
export class Network extends Construct {
  readonly vpc: ec2.IVpc;
  readonly workerSubnets: ec2.SelectedSubnets;
  /** For the gateway and the load balancer. */
  readonly innerSubnets: ec2.SelectedSubnets;
  readonly workerGroup: ec2.SecurityGroup;
  readonly gatewayGroup: ec2.SecurityGroup;

  constructor(scope: Construct, id: string, settings: Settings) {
    super(scope, id);
    const vpc = settings.vpc ?? this.createVpc(settings);
    const hasEgress = vpc.privateSubnets.length > 0;
    if (!hasEgress && vpc.publicSubnets.length === 0 && !settings.workerSubnets) {
      const remedy = 'Name those that can reach AWS services in workerSubnets.';
      throw new Error(`vpc has only isolated subnets. ${remedy}`);
    }
    const subnetType = hasEgress ? ec2.SubnetType.PRIVATE_WITH_EGRESS : ec2.SubnetType.PUBLIC;
    this.vpc = vpc;
    const chosen = settings.workerZones && { subnets: this.publicSubnetsIn(settings.workerZones, settings) };
    this.workerSubnets = vpc.selectSubnets(chosen ?? settings.workerSubnets ?? { subnetType });
    // The default choice is the private subnets, or else the isolated ones, or else the public ones.
    this.innerSubnets = vpc.selectSubnets({ onePerAz: true });

    if (settings.createS3Endpoint ?? !hasEgress) {
      const subnets = [...this.innerSubnets.subnets, ...(settings.vpc ? [] : this.workerSubnets.subnets)];
      const service = ec2.GatewayVpcEndpointAwsService.S3;
      new ec2.GatewayVpcEndpoint(this, 'S3Endpoint', { vpc, service, subnets: [{ subnets }] });
    }

    this.workerGroup = new ec2.SecurityGroup(this, 'Workers', { vpc, description: 'Tensorlane workers' });
    this.gatewayGroup = new ec2.SecurityGroup(this, 'Gateway', {
      vpc,
      description: 'Tensorlane gateway',
      allowAllOutbound: false,
    });
    this.gatewayGroup.connections.allowTo(this.workerGroup, ec2.Port.tcp(REST_PORT), 'Requests to workers');
    // S3's prefix list has a different id in each region, and finding it would need a look-up.
    this.gatewayGroup.connections.allowToAnyIpv4(ec2.Port.HTTPS, 'S3');
  }

  private createVpc({ availabilityZones }: Settings): ec2.Vpc {
    const vpc = new ec2.Vpc(this, 'Vpc', {
      ...(availabilityZones ? { availabilityZones: [...availabilityZones] } : { maxAzs: 2 }),
      natGateways: 0,
      restrictDefaultSecurityGroup: false,
      subnetConfiguration: [
        { name: 'Workers', subnetType: ec2.SubnetType.PUBLIC, cidrMask: 22 },
        { name: 'Gateway', subnetType: ec2.SubnetType.PRIVATE_ISOLATED, cidrMask: 22 },
      ],
    });
    acknowledge(vpc, { VPC7: 'Flow logs are billed by volume. Call vpc.addFlowLog() to have them.' });
    return vpc;
  }

  /** The new VPC's own subnet for each zone that is known to have one, and an added subnet for any other. */
  private publicSubnetsIn(zones: readonly string[], { internalLoadBalancer }: Settings): ec2.ISubnet[] {
    const vpc = this.vpc as ec2.Vpc;
    // A load balancer cannot move from one subnet to another of the same zone.
    if (internalLoadBalancer && vpc.availabilityZones.some(Token.isUnresolved)) {
      throw new Error(
        "workerZones with internalLoadBalancer needs the names of the VPC's zones. Set availabilityZones to those " +
          "that it has, which by default are the region's first two.",
      );
    }
    return zones.map((availabilityZone) => {
      const own = vpc.publicSubnets.find((subnet) => subnet.availabilityZone === availabilityZone);
      if (own) return own;
      const added = new ec2.PublicSubnet(this, `WorkersIn-${availabilityZone}`, {
        vpcId: vpc.vpcId,
        availabilityZone,
        cidrBlock: addedZoneRange(availabilityZone),
        mapPublicIpOnLaunch: true,
      });
      added.addDefaultInternetRoute(vpc.internetGatewayId as string, vpc.internetConnectivityEstablished);
      return added;
    });
  }
}
