import { App } from 'aws-cdk-lib';
import { messageOf } from '../../contracts/errors.ts';
import { readContext } from './context.ts';
import { TensorlaneStack } from './stack.ts';

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

// The CDK's command line sets the account only when it has working credentials.
const { CDK_DEFAULT_ACCOUNT: account, CDK_DEFAULT_REGION: region } = process.env;

try {
  const app = new App();
  const stack = new TensorlaneStack(app, readContext(app.node.getAllContext()), { account, region });
  if (account) await (await import('./preflight.ts')).preflight(stack, account, region);
  app.synth();
} catch (error) {
  process.stderr.write(`error: ${messageOf(error)}\n`);
  process.exitCode = 1;
}
