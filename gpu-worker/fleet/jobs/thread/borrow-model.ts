import { once } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { errorOf } from '../../../../contracts/errors.ts';
import type { JobRecord, ModelPin } from '../../../../contracts/jobs/record.ts';
import type { ScoringModel } from '../../../datasets/scoring/scoring-model.ts';
import type { InferenceCall } from '../../../servable/servable.ts';
import { packTensors } from '../../../tensor/pack.ts';
import type { NamedTensors } from '../../../tensor/tensor.ts';
import type { Answer, Offer, Report, Request } from './messages.ts';

/** The job thread's end of a loan: runs `work` on a stand-in for the model that the serving thread holds. */
export async function borrowModel<T>(
  servingThread: MessagePort,
  job: JobRecord,
  work: (model: ScoringModel, pin?: ModelPin) => Promise<T>,
  signal: AbortSignal,
): Promise<T> {
  const { port1: port, port2: theirs } = new MessageChannel();
  const waiting = new Map<number, (answer: Answer) => void>();
  let calls = 0;
  const abandon = (): void => port.postMessage('abandon' satisfies Request);

  async function infer(call: InferenceCall): Promise<NamedTensors> {
    const { signature, outputs, onTruncated } = call;
    const id = ++calls;
    const inputs = packTensors(call.inputs);
    port.postMessage({ id, signature: signature.name, inputs, outputs } satisfies Request, [inputs.memory]);
    const { outcome, truncatedRows } = await new Promise<Answer>((resolve) => waiting.set(id, resolve));
    waiting.delete(id);
    if (truncatedRows.length > 0) onTruncated?.(truncatedRows);
    if ('kind' in outcome) throw errorOf(outcome);
    return outcome.tensors;
  }

  signal.addEventListener('abort', abandon);
  try {
    servingThread.postMessage({ type: 'borrow', job, port: theirs } satisfies Report, [theirs]);
    const [offer] = (await once(port, 'message')) as [Offer];
    if ('failure' in offer) throw errorOf(offer.failure);
    port.on('message', (answer: Answer) => waiting.get(answer.id)?.(answer));
    return await work({ ...offer.model, infer }, offer.pin);
  } finally {
    signal.removeEventListener('abort', abandon);
    port.close();
  }
}
