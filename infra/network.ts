import { Annotations, Fn, Token } from 'aws-cdk-lib';
import * as ec2 from 'aws-cdk-lib/aws-ec2';
import { Construct, DependencyGroup } from 'constructs';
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
 * addresses, and accept nothing from outside. The gateway reaches only them and S3 and, for the sake of the CPU
 * lane, port 443 over IPv6.
 */
export class Network extends Construct {
  readonly vpc: ec2.IVpc;
  readonly workerSubnets: ec2.SelectedSubnets;
  /** For the gateway and the load balancer. */
  readonly innerSubnets: ec2.SelectedSubnets;
  readonly workerGroup: ec2.SecurityGroup;
  readonly gatewayGroup: ec2.SecurityGroup;
  /** Present when the gateway's subnets have IPv6. It stands for their ranges and routes. */
  readonly ipv6?: DependencyGroup;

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

    if (settings.cpuLane && !settings.vpc) this.ipv6 = this.routeGatewayOverIpv6();
    if (settings.cpuLane && settings.vpc && !hasEgress) {
      Annotations.of(this).addWarningV2(
        'tensorlane:laneRoute',
        "cpuLane: vpc has no private subnets with egress. Unless the gateway's subnets have another way to Lambda's " +
          'API, the CPU lane gets no request, and each one waits for a worker.',
      );
    }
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

  /**
   * Lambda's API has IPv6 addresses, and an egress-only gateway is free and admits nothing. The CDK's dual-stack VPC
   * would change the subnets themselves, give the workers IPv6 too, and route only subnets that it takes to have NAT.
   */
  private routeGatewayOverIpv6(): DependencyGroup {
    const { vpcId, vpcIpv6CidrBlocks, isolatedSubnets } = this.vpc as ec2.Vpc;
    const block = new ec2.CfnVPCCidrBlock(this, 'Ipv6', { vpcId, amazonProvidedIpv6CidrBlock: true });
    const wayOut = new ec2.CfnEgressOnlyInternetGateway(this, 'EgressOnly', { vpcId });
    const ranges = Fn.cidr(Fn.select(0, vpcIpv6CidrBlocks), isolatedSubnets.length, '64');
    const parts = isolatedSubnets.flatMap((subnet, index) => [
      new ec2.CfnSubnetCidrBlock(this, `GatewayIpv6Range${index + 1}`, {
        subnetId: subnet.subnetId,
        ipv6CidrBlock: Fn.select(index, ranges),
      }),
      new ec2.CfnRoute(this, `GatewayIpv6Route${index + 1}`, {
        routeTableId: subnet.routeTable.routeTableId,
        destinationIpv6CidrBlock: '::/0',
        egressOnlyInternetGatewayId: wayOut.ref,
      }),
    ]);
    for (const part of parts) part.node.addDependency(block);
    this.gatewayGroup.connections.allowTo(ec2.Peer.anyIpv6(), ec2.Port.HTTPS, 'Lambda, for the CPU lane');
    return new DependencyGroup(...parts);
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
