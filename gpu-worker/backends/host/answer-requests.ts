/** The host's end of protocol.ts, for hosts that are written in TypeScript. */
import { collectAll, noteGarbage } from '../../platform/garbage.ts';
import { type IncomingCall, type ParamsOf, Rpc } from '../../platform/rpc.ts';
import { releaseOutputs } from '../../tensor/output-memory.ts';
import { type NamedTensors, totalBytes } from '../../tensor/tensor.ts';
import { FrameChannel } from './frames.ts';
import {
  encodeFacts,
  HOST_FD,
  type HostMethods,
  type ModelFacts,
  type ModelSource,
  type RunRequest,
} from './protocol.ts';

/** A model inside a host. Its methods may block. Only runs overlap, and no more than its `concurrency`. */
export interface ResidentModel {
  readonly facts: ModelFacts;
  run(inputs: NamedTensors, request: RunRequest): Promise<NamedTensors>;
  close(): Promise<void>;
}

/** The runtime that a host holds. */
export interface HostedRuntime {
  /** Rejects unless the known answers come out right, on the device that the host was started for. */
  check(): Promise<void>;
  load(source: ModelSource): Promise<ResidentModel>;
  /** What the model's owner should know of the run that has just ended. */
  takeWarnings?(): string[];
}

/** The main loop of a host. */
export function answerRequests(runtime: HostedRuntime): void {
  const models = new Map<number, ResidentModel>();

  const { closed } = new Rpc(new FrameChannel(HOST_FD), {
    check: () => runtime.check(),

    async load({ model, source }: ParamsOf<HostMethods, 'load'>) {
      const loaded = await runtime.load(source);
      models.set(model, loaded);
      // The model's file was read into buffers that an idle process would never collect.
      collectAll();
      return encodeFacts(loaded.facts);
    },

    async run({ model, tensors: inputs, ...request }: ParamsOf<HostMethods, 'run'>, { reply }: IncomingCall) {
      let outputs: NamedTensors = new Map();
      // The inputs too are kept until the answer has left, since an output may be an input's own memory.
      reply.onSent = () => {
        noteGarbage(totalBytes(outputs));
        for (const tensors of [inputs, outputs]) releaseOutputs(tensors);
      };
      outputs = await (models.get(model) as ResidentModel).run(inputs, request);
      return { tensors: outputs, warnings: runtime.takeWarnings?.() };
    },

    async close({ model }: ParamsOf<HostMethods, 'close'>) {
      const loaded = models.get(model);
      models.delete(model);
      await loaded?.close();
    },
  });

  // Ctrl-C and service managers signal every process of the server, which needs this one while it drains.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  void closed.then(() => process.kill(process.pid, 'SIGKILL'));
}
