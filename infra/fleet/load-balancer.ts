import { Duration } from 'aws-cdk-lib';
import { Peer, Port, SecurityGroup } from 'aws-cdk-lib/aws-ec2';
import * as elb from 'aws-cdk-lib/aws-elasticloadbalancingv2';
import { Construct } from 'constructs';
import { WORKER_CONTAINER } from '../../contracts/aws/stack-outputs.ts';
import { acknowledge } from '../acknowledge.ts';
import { GRPC_PORT, type Network, REST_PORT } from '../network.ts';
import type { Instances } from './instances.ts';
import type { Workers } from './workers.ts';

/** REST and gRPC for callers inside the VPC, straight to the workers. */
export class InternalLoadBalancer extends Construct {
  readonly loadBalancer: elb.NetworkLoadBalancer;

  constructor(scope: Construct, id: string, network: Network, { group }: Instances, { service }: Workers) {
    super(scope, id);
    const { vpc } = network;
    const securityGroup = new SecurityGroup(this, 'Callers', { vpc, allowAllOutbound: false });
    // A load balancer sends only to the zones that it is in.
    const subnets = network.workerSubnets.subnets.filter(
      (subnet, index, all) =>
        all.findIndex((other) => other.availabilityZone === subnet.availabilityZone) === index,
    );
    this.loadBalancer = new elb.NetworkLoadBalancer(this, 'LoadBalancer', {
      vpc,
      vpcSubnets: { subnets },
      securityGroups: [securityGroup],
      crossZoneEnabled: true,
    });
    acknowledge(this.loadBalancer, {
      ELB2: 'A network load balancer logs only TLS listeners, and these are TCP.',
    });
    acknowledge(securityGroup, {
      EC23: "It admits only the VPC's own range, which is unknown until deploy time.",
    });

    for (const [name, port] of Object.entries({ Rest: REST_PORT, Grpc: GRPC_PORT })) {
      securityGroup.addIngressRule(Peer.ipv4(vpc.vpcCidrBlock), Port.tcp(port), 'Callers in the VPC');
      securityGroup.connections.allowTo(network.workerGroup, Port.tcp(port), 'Load balancer to workers');
      const targets = this.loadBalancer.addListener(name, { port }).addTargets('Workers', {
        port,
        targets: [service.loadBalancerTarget({ containerName: WORKER_CONTAINER, containerPort: port })],
        deregistrationDelay: Duration.minutes(1),
        healthCheck: {
          protocol: elb.Protocol.HTTP,
          port: String(REST_PORT),
          path: '/v2/health/ready',
          interval: Duration.seconds(10),
          healthyThresholdCount: 2,
        },
      });
      // ECS takes a worker out before a deploy stops it. The group does the same before it ends an instance.
      group.attachToNetworkTargetGroup(targets);
    }
  }
}
