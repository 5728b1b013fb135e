import { TensorlaneError } from '../../contracts/errors.ts';
import { readWorkerWiring } from '../../contracts/wiring.ts';
import type { FleetContext } from '../fleet/context.ts';
import { enterRuntime } from '../platform/activity.ts';
import { collectAll } from '../platform/garbage.ts';
import type { Logger } from '../platform/log.ts';
import type { Service } from '../platform/service.ts';
import { startTelemetry } from '../platform/telemetry.ts';
import { watchModelConfigFile } from '../protocols/tf-serving/model-config.ts';
import { openRepository } from '../repository/repository.ts';
import { fleetRepositorySettings } from '../repository/repository-settings.ts';
import { type Listeners, startListeners } from './listeners.ts';
import type { Assignment } from './supervision/messages.ts';
import { applyTfServingFiles } from './tf-serving-files.ts';
import { watchGpu } from './watch-gpu.ts';

export interface Worker extends Service {
  readonly ports: Listeners['ports'];
}

/** Puts the parts of a worker together. `onContextLost` is told when only a new process could use the GPU again. */
export async function startWorker(
  assignment: Assignment,
  log: Logger,
  onContextLost: (reason: string) => void,
): Promise<Worker> {
  const wiring = readWorkerWiring(process.env);
  const settings = await applyTfServingFiles(assignment.settings, log);
  const telemetry = startTelemetry(wiring?.deployment);
  const { metrics } = telemetry;
  const gpu = await watchGpu({ required: settings.requireGpu, onContextLost, log, metrics });

  // In a fleet, the bucket's models and those that the deployment names are served beside any given outright.
  const own = settings.repository;
  const fleet = wiring && fleetRepositorySettings(wiring, process.env);
  const sources = fleet && {
    roots: [...new Set([...fleet.roots, ...own.roots])],
    models: [...fleet.models, ...own.models],
  };
  const repository = await openRepository(
    { ...fleet, ...own, ...sources },
    { log, metrics, wiring, gpuHealth: gpu.health, setAside: assignment.setAside, onLoad: enterRuntime },
  );

  let state: 'starting' | 'ready' | 'stopping' = 'starting';
  const problem = (): string | undefined => gpu.health.problem;
  const listeners = await startListeners(settings, {
    repository,
    telemetry,
    log,
    whyNotReady: () => (state === 'ready' ? problem() : 'The worker is starting or stopping.'),
    logCalls: wiring !== undefined,
  });
  const { ports } = listeners;

  const followers: Service[] = [gpu];
  const { modelConfigFile, modelConfigPollSeconds } = settings.tfServing;
  if (modelConfigFile && modelConfigPollSeconds) {
    followers.push(watchModelConfigFile(modelConfigFile, modelConfigPollSeconds, repository, log));
  }

  if (wiring) {
    const context = { wiring, repository, handle: listeners.handle, problem, log, metrics };
    followers.push(await joinDeployment(context, ports.httpPort));
  }

  void repository.settled.then(() => {
    if (state !== 'starting') return;
    collectAll();
    state = 'ready';
    if (problem() === undefined) log.info(`Ready: ${listeners.description}`);
    else log.error(`Listening but not ready: ${listeners.description}. ${problem()}`);
  });
  return {
    ports,
    stop: async () => {
      state = 'stopping';
      // The fleet is told first, so that nothing new is sent to listeners that are closing.
      await Promise.all(followers.map((service) => service.stop()));
      await listeners.stop();
      await repository.stop();
      await telemetry.stop();
    },
  };
}

/** Loaded on demand, so that a worker on its own starts without the AWS SDK. */
async function joinDeployment(context: FleetContext, httpPort: number | false): Promise<Service> {
  if (httpPort === false) {
    throw new TensorlaneError(
      'invalid',
      'A worker in a fleet needs its REST port: the gateway calls it there.',
    );
  }
  const [{ joinFleet }, { startJobThread }] = await Promise.all([
    import('../fleet/join.ts'),
    import('../fleet/jobs/thread/start-thread.ts'),
  ]);
  return joinFleet(context, httpPort, [startJobThread]);
}
