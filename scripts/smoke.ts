/** Checks a deployment end to end, with small models of its own that it uploads and then deletes. */
import { randomBytes } from 'node:crypto';
import { Command } from 'commander';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../cli/deployment.ts';
import { formatDuration, printable } from '../cli/terminal/output.ts';
import { TensorlaneClient } from '../client/client.ts';
import { messageOf } from '../contracts/errors.ts';
import { cleanUp, hasCpuLane, Skipped, type Smoke, type Step, stepsFor } from './smoke/steps.ts';

interface Options extends DeploymentOptions {
  readonly laneOnly?: boolean;
}

async function attempt(name: string, step: Step, smoke: Smoke): Promise<boolean> {
  const startedAt = Date.now();
  try {
    await step(smoke);
    console.log(`ok      ${name} (${formatDuration(Date.now() - startedAt)})`);
    return true;
  } catch (error) {
    const isSkipped = error instanceof Skipped;
    console.log(`${isSkipped ? 'skipped' : 'FAILED '} ${name}\n        ${printable(messageOf(error))}`);
    return isSkipped;
  }
}

async function attemptInTurn(steps: readonly [string, Step][], smoke: Smoke): Promise<boolean> {
  for (const [name, step] of steps) if (!(await attempt(name, step, smoke))) return false;
  return true;
}

async function run(options: Options): Promise<boolean> {
  const deployment = await findDeployment(options);
  const hasLane = await hasCpuLane(deployment);
  if (options.laneOnly && !hasLane)
    throw new Error('--lane-only checks the CPU lane, and this deployment has none.');
  const interruption = new AbortController();
  process.once('SIGINT', () => interruption.abort(new Error('Interrupted.')));
  const smoke: Smoke = {
    deployment,
    bucket: deployment.bucket(),
    client: new TensorlaneClient(deployment.connection),
    model: `smoke-${randomBytes(4).toString('hex')}`,
    signal: interruption.signal,
  };
  const wait = options.laneOnly ? '' : ' If the fleet is asleep, its first worker takes minutes.';
  console.error(`Checking ${deployment.url}.${wait}`);
  const { setUp, lane, fleet } = stepsFor(deployment, hasLane);
  let passed = await attemptInTurn(setUp, smoke);
  if (passed) {
    passed = await attemptInTurn(lane, smoke);
    if (!options.laneOnly) passed = (await attemptInTurn(fleet, smoke)) && passed;
  }
  if (!passed) console.error('See why with: tensorlane status');
  return (await attempt('its models and job are deleted', cleanUp, smoke)) && passed;
}

const options = deploymentOptions(new Command('npm run smoke --'))
  .option('--lane-only', "stop after the CPU lane's checks, and wake no worker")
  .parse()
  .opts<Options>();
try {
  process.exitCode = (await run(options)) ? 0 : 1;
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
