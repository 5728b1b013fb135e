import { kindOf, messageOf } from '../../../contracts/errors.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { HostReply, HostRequest, HostResults, ModelFacts, ModelSource } from './messages.ts';

/** A model inside a host process. Its methods may block, and are never called two at a time. */
export interface ResidentModel {
  readonly facts: ModelFacts;
  run(inputs: NamedTensors, outputs: readonly string[]): Promise<NamedTensors>;
  close(): Promise<void>;
}

/** The main loop of a host process. */
export function answerRequests(load: (source: ModelSource) => Promise<ResidentModel>): void {
  const models = new Map<number, ResidentModel>();

  async function perform(request: HostRequest): Promise<HostResults[HostRequest['action']]> {
    if (request.action === 'load') {
      const loaded = await load(request.source);
      models.set(request.model, loaded);
      // The model's file was read into buffers that an idle process would never collect.
      globalThis.gc?.();
      return loaded.facts;
    }
    const model = models.get(request.model) as ResidentModel;
    if (request.action === 'run') return model.run(request.inputs, request.outputs);
    models.delete(request.model);
    await model.close();
    return undefined;
  }

  async function answer(request: HostRequest): Promise<void> {
    const reply: HostReply = await perform(request).then(
      (result) => ({ result }),
      (error: unknown) => ({ kind: kindOf(error), message: messageOf(error) }),
    );
    // The next request blocks this thread, so the reply has to be out first.
    await new Promise((resolve) => process.send?.(reply, resolve));
  }

  let turn = Promise.resolve();
  process.on('message', (request: HostRequest) => {
    turn = turn.then(() => answer(request));
  });

  // Ctrl-C and service managers signal every process of the server, which needs this one while it drains.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
}
