import { ServiceQuotasClient } from '@aws-sdk/client-service-quotas';
import { Annotations, App } from 'aws-cdk-lib';
import { messageOf } from '../../contracts/errors.ts';
import { withDefaults } from '../settings.ts';
import { readContext } from './context.ts';
import { checkQuota } from './quota.ts';
import { TensorlaneStack } from './stack.ts';

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

// The CDK's command line sets the account only when it has working credentials.
const { CDK_DEFAULT_ACCOUNT: account, CDK_DEFAULT_REGION: region } = process.env;

/** A deploy succeeds whatever the quota, and requests would then wait for an instance that never comes. */
async function warnOfQuota(stack: TensorlaneStack): Promise<void> {
  const { instanceTypes, spot, limits } = withDefaults(stack.props);
  try {
    const finding = await checkQuota(new ServiceQuotasClient({ region }), { instanceTypes, spot, ...limits });
    // With `--profile`, this process may hold another account's credentials.
    if (finding.remedy === undefined || (finding.account ?? account) !== account) return;
    Annotations.of(stack).addWarningV2('tensorlane:quota', `${finding.message}\n${finding.remedy}`);
  } catch (error) {
    Annotations.of(stack).addInfo(`The vCPU quota was not checked: ${messageOf(error)}`);
  }
}

try {
  const app = new App();
  const stack = new TensorlaneStack(app, readContext(app.node.getAllContext()), { account, region });
  if (account) await warnOfQuota(stack);
  app.synth();
} catch (error) {
  process.stderr.write(`error: ${messageOf(error)}\n`);
  process.exitCode = 1;
}
