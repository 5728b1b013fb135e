import { App, Stack } from 'aws-cdk-lib';
import { Template } from 'aws-cdk-lib/assertions';
import { Tensorlane } from '../../infra/index.ts';
import { scratchFolder } from '../support/tensorlane.ts';

// The CDK's built-in validator takes longer to start than all of these tests, and cfn-lint covers the same rules.
process.env.CDK_VALIDATION = 'false';

export const newApp = (context = {}) =>
  new App({ context, outdir: scratchFolder(), treeMetadata: false, stackTraces: false });

/** `props` may be a function of the stack, for props that are constructs. */
export function newDeployment(props = {}, stack = new Stack(newApp(), 'Tensorlane')) {
  const tensorlane = new Tensorlane(stack, 'Tensorlane', typeof props === 'function' ? props(stack) : props);
  return { stack, tensorlane };
}

export const templateOf = (props) => Template.fromStack(newDeployment(props).stack).toJSON();
