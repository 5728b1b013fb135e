import { basename } from 'node:path';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Signature, TensorSpec } from '../../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import type { ResidentModel } from '../host/answer-requests.ts';
import type { RunRequest } from '../host/protocol.ts';
import { checkKnownAnswers } from '../known-answers.ts';
import { machineFaultIn, runFailure } from '../run-failure.ts';
import { fromTfjs, inScope, type Tfjs, type TfjsTensor, toTfjs } from './library.ts';

/** A layers model or a graph model. */
export interface TfjsModel {
  readonly signature: Signature;
  /** Takes the signature's inputs in order, and gives the `outputs` in order. */
  compute(inputs: TfjsTensor[], outputs: readonly TensorSpec[]): Promise<TfjsTensor[]>;
  dispose(): void;
}

/** Computes the known answers. `device` is where TF.js is, and `wantsGpu` whether that should be the GPU. */
export function checkTfjs(tf: Tfjs, device: string, wantsGpu: boolean): Promise<void> {
  return checkKnownAnswers('NHWC', async (inputs) => {
    if (wantsGpu && device !== 'GPU') throw new Error('its TensorFlow registered no GPU.');
    const input = (name: string): TfjsTensor => toTfjs(tf, name, inputs.get(name) as Tensor);
    return runInScope(tf, wantsGpu, async () => {
      const convolution = tf.conv2d(input('images'), input('filter'), 1, 'valid');
      return new Map([
        ['convolution', await fromTfjs(convolution, 'float32')],
        ['product', await fromTfjs(input('left').matMul(input('right')), 'float32')],
      ]);
    });
  });
}

/** Loads a model, and wraps it so that it takes and gives our tensors, and each run frees those of TF.js. */
export async function makeResident(
  tf: Tfjs,
  device: string,
  path: string,
  load: () => Promise<TfjsModel>,
): Promise<ResidentModel> {
  const onGpu = device === 'GPU';
  const model = await load().catch((cause: unknown) => {
    if (cause instanceof TensorlaneError || machineFaultIn(messageOf(cause), onGpu))
      throw runFailure(cause, onGpu);
    const reason = messageOf(cause).split('\n')[0];
    throw new TensorlaneError('invalid', `TF.js cannot load ${quote(basename(path))}: ${reason}`, { cause });
  });
  const { signature } = model;

  return {
    facts: { device, signatures: new Map([[signature.name, signature]]), concurrency: 1, warnings: [] },
    async run(inputs: NamedTensors, request: RunRequest): Promise<NamedTensors> {
      const outputs = signature.outputs.filter(({ name }) => request.outputs.includes(name));
      return runInScope(tf, onGpu, async () => {
        const feeds = signature.inputs.map(({ name }) => toTfjs(tf, name, inputs.get(name) as Tensor));
        const results = await model.compute(feeds, outputs);
        const tensors = new Map<string, Tensor>();
        for (const [index, { name, dtype }] of outputs.entries()) {
          tensors.set(name, await fromTfjs(results[index] as TfjsTensor, dtype));
        }
        return tensors;
      });
    },
    close: async () => model.dispose(),
  };
}

function runInScope(tf: Tfjs, onGpu: boolean, run: () => Promise<NamedTensors>): Promise<NamedTensors> {
  return inScope(tf, run).catch((error: unknown) => Promise.reject(runFailure(error, onGpu)));
}
