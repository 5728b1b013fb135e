/** Checks a deployment end to end, with small models of its own that it uploads and then deletes. */
import { randomBytes } from 'node:crypto';
import { Command } from 'commander';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../cli/deployment.ts';
import { formatDuration, printable } from '../cli/terminal/output.ts';
import { TensorlaneClient } from '../client/client.ts';
import { messageOf } from '../contracts/errors.ts';
import { cleanUp, type Smoke, type Step, stepsFor } from './smoke/steps.ts';

async function attempt(name: string, step: Step, smoke: Smoke): Promise<boolean> {
  const startedAt = Date.now();
  try {
    await step(smoke);
    console.log(`ok      ${name} (${formatDuration(Date.now() - startedAt)})`);
    return true;
  } catch (error) {
    console.log(`FAILED  ${name}\n        ${printable(messageOf(error))}`);
    return false;
  }
}

async function run(options: DeploymentOptions): Promise<boolean> {
  const deployment = await findDeployment(options);
  const interruption = new AbortController();
  process.once('SIGINT', () => interruption.abort(new Error('Interrupted.')));
  const smoke: Smoke = {
    deployment,
    bucket: deployment.bucket(),
    client: new TensorlaneClient(deployment.connection),
    model: `smoke-${randomBytes(4).toString('hex')}`,
    signal: interruption.signal,
  };
  console.error(`Checking ${deployment.url}. If the fleet is asleep, the first prediction takes minutes.`);
  let passed = true;
  // Each step needs the ones before it.
  for (const [name, step] of stepsFor(deployment)) passed &&= await attempt(name, step, smoke);
  if (!passed) console.error('See why with: tensorlane status');
  return (await attempt('its models and job are deleted', cleanUp, smoke)) && passed;
}

const options = deploymentOptions(new Command('npm run smoke --')).parse().opts<DeploymentOptions>();
try {
  process.exitCode = (await run(options)) ? 0 : 1;
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
