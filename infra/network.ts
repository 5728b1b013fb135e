import * as ec2 from 'aws-cdk-lib/aws-ec2';
import { Construct } from 'constructs';
import { acknowledge } from './acknowledge.ts';
import type { Settings } from './settings.ts';

export const REST_PORT = 8501;
export const GRPC_PORT = 8500;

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
    this.workerSubnets = vpc.selectSubnets(settings.workerSubnets ?? { subnetType });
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

  private createVpc({ availabilityZones }: Settings): ec2.IVpc {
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
}
