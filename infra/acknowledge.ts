import { Validations } from 'aws-cdk-lib';
import type { IConstruct } from 'constructs';

/** Records why rules of cdk-nag's AWS Solutions pack do not apply to a construct, for apps that run it. */
export function acknowledge(construct: IConstruct, reasons: Readonly<Record<string, string>>): void {
  for (const [rule, reason] of Object.entries(reasons)) {
    Validations.of(construct).acknowledge({ id: `AwsSolutions-${rule}`, reason });
  }
}
