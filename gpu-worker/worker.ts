import { TensorlaneError } from '../contracts/errors.ts';
import { readWorkerWiring } from '../contracts/wiring.ts';
import { collectAll } from './garbage.ts';
import { type Listeners, startListeners } from './listeners.ts';
import { openRepository } from './models/repository.ts';
import { fleetRepositorySettings } from './models/repository-settings.ts';
import { watchModelConfigFile } from './protocols/tf-serving/model-config.ts';
import { applyTfServingFiles } from './protocols/tf-serving/server-files.ts';
import type { Service, ServiceContext } from './service.ts';
import { enterRuntime } from './supervision/activity.ts';
import type { Assignment } from './supervision/messages.ts';
import type { Logger } from './telemetry/log.ts';
import { startTelemetry } from './telemetry/telemetry.ts';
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
    const context = { wiring, catalog: repository, handle: listeners.handle, problem, log, metrics };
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
async function joinDeployment(context: ServiceContext, httpPort: number | false): Promise<Service> {
  if (httpPort === false) {
    throw new TensorlaneError(
      'invalid',
      'A worker in a fleet needs its REST port: the gateway calls it there.',
    );
  }
  const [{ joinFleet }, { startJobThread }] = await Promise.all([
    import('./fleet/join.ts'),
    import('./batch/thread/start-thread.ts'),
  ]);
  return joinFleet(context, httpPort, [startJobThread]);
}
