import { failureOf } from '../../../contracts/errors.ts';
import { collectAll, noteGarbage } from '../../garbage.ts';
import { type NamedTensors, totalBytes } from '../../tensor/tensor.ts';
import type { HostReply, HostRequest, HostResults, ModelFacts, ModelSource, Numbered } from './messages.ts';

/** A model inside a host process. Its methods may block. Only runs overlap, and no more than its `concurrency`. */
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
      collectAll();
      return loaded.facts;
    }
    const model = models.get(request.model) as ResidentModel;
    if (request.action === 'run') {
      const outputs = await model.run(request.inputs, request.outputs);
      noteGarbage(totalBytes(request.inputs) + totalBytes(outputs));
      return outputs;
    }
    models.delete(request.model);
    await model.close();
    return undefined;
  }

  process.on('message', async (request: Numbered<HostRequest>) => {
    const reply: HostReply = await perform(request).then((result) => ({ result }), failureOf);
    process.send?.({ ...reply, number: request.number } satisfies Numbered<HostReply>, () => {});
  });

  // Ctrl-C and service managers signal every process of the server, which needs this one while it drains.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
}
