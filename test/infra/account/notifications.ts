import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { startServer } from '../../support/processes.ts';
import { pythonProgram } from '../../support/python.ts';
import { ACCOUNT, physicalName, REGION, resourcesOf } from '../template.ts';

const python = pythonProgram('aws');

const CALL_HANDLER = `
import sys, types
handler(json.loads(sys.argv[1]), types.SimpleNamespace(log_stream_name="none"))`;

/** Moto runs functions only in Docker, so the bucket's events for one go to a queue, from which we call it. */
export const queueForFunction = (functionArn) => `events-for-${functionArn.split(':').at(-1)}`;

/** Runs the template's own function that sets the bucket's notifications, for a Create, an Update or a Delete. */
export async function applyNotifications(template, endpoint, RequestType) {
  const [resource] = resourcesOf(template, 'Custom::S3BucketNotifications');
  const { Code, Role } = resourcesOf(template, 'Lambda::Function').find(({ id }) =>
    resource.ServiceToken.endsWith(physicalName(id)),
  );
  const { QueueConfigurations, LambdaFunctionConfigurations } = resource.NotificationConfiguration;
  const rerouted = LambdaFunctionConfigurations.map(({ LambdaFunctionArn, ...rule }) => ({
    ...rule,
    QueueArn: `arn:aws:sqs:${REGION}:${ACCOUNT}:${queueForFunction(LambdaFunctionArn)}`,
  }));
  // CloudFormation passes every value as text.
  const properties = {
    BucketName: resource.BucketName,
    Managed: String(resource.Managed),
    SkipDestinationValidation: String(resource.SkipDestinationValidation),
    NotificationConfiguration: { QueueConfigurations: [...QueueConfigurations, ...rerouted] },
  };
  let outcome = { Status: 'no response' };
  const event = {
    RequestType,
    ResourceProperties: properties,
    ...(RequestType === 'Update' && { OldResourceProperties: properties }),
    StackId: 'Tensorlane',
    RequestId: 'request',
    LogicalResourceId: resource.id,
    ResponseURL: await startServer((_, response, body) => {
      outcome = JSON.parse(body);
      response.end();
    }),
  };
  const role = resourcesOf(template, 'IAM::Role').find(({ id }) => Role.endsWith(physicalName(id)));
  await promisify(execFile)(python, ['-c', Code.ZipFile + CALL_HANDLER, JSON.stringify(event)], {
    env: { ...process.env, AWS_ENDPOINT_URL: endpoint, AWS_ACCESS_KEY_ID: role.id },
  });
  if (outcome.Status !== 'SUCCESS') throw new Error(JSON.stringify(outcome));
}
