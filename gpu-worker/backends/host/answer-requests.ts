import { Socket } from 'node:net';
import { failureOf } from '../../../contracts/errors.ts';
import { collectAll, noteGarbage } from '../../platform/garbage.ts';
import { repaymentOf } from '../../tensor/loans.ts';
import { type NamedTensors, totalBytes } from '../../tensor/tensor.ts';
import { CHANNEL_FD, receive, send } from './channel.ts';
import type { HostReply, HostRequest, ModelFacts, ModelSource, Numbered } from './messages.ts';

/** A model inside a host process. Its methods may block. Only runs overlap, and no more than its `concurrency`. */
export interface ResidentModel {
  readonly facts: ModelFacts;
  run(inputs: NamedTensors, outputs: readonly string[], bucket?: number): Promise<NamedTensors>;
  close(): Promise<void>;
}

/** The runtime that a host process holds. */
export interface HostedRuntime {
  /** Rejects unless the known answers come out right, on the device that the host was started for. */
  check(): Promise<void>;
  load(source: ModelSource): Promise<ResidentModel>;
  /** What the owner should know of the run that has just ended. */
  takeWarnings?(): string[];
}

type Outcome = [reply: HostReply, outputs?: NamedTensors];

/** The main loop of a host process. */
export function answerRequests({ check, load, takeWarnings }: HostedRuntime): void {
  const models = new Map<number, ResidentModel>();

  async function perform(request: HostRequest, inputs: NamedTensors): Promise<Outcome> {
    if (request.action === 'check') return check().then(() => [{}]);
    if (request.action === 'load') {
      const loaded = await load(request.source);
      models.set(request.model, loaded);
      // The model's file was read into buffers that an idle process would never collect.
      collectAll();
      return [{ facts: loaded.facts }];
    }
    const model = models.get(request.model) as ResidentModel;
    if (request.action === 'run') {
      const outputs = await model.run(inputs, request.outputs, request.bucket);
      return [takeWarnings ? { warnings: takeWarnings() } : {}, outputs];
    }
    models.delete(request.model);
    await model.close();
    return [{}];
  }

  async function answer(request: Numbered<HostRequest>, inputs: NamedTensors): Promise<void> {
    const [reply, outputs = new Map()] = await perform(request, inputs).catch(
      (error): Outcome => [failureOf(error)],
    );
    send<Numbered<HostReply>>(channel, { ...reply, number: request.number }, outputs, () => {
      noteGarbage(totalBytes(outputs));
      // No sooner, since an output may be an input's own memory.
      for (const tensors of [inputs, outputs]) repaymentOf(tensors)?.();
    });
  }

  const channel: Socket = receive(new Socket({ fd: CHANNEL_FD }), answer);
  // Ctrl-C and service managers signal every process of the server, which needs this one while it drains.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  channel.on('close', () => process.kill(process.pid, 'SIGKILL'));
}
