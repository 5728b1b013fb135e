import { once } from 'node:events';
import type { MessagePort } from 'node:worker_threads';
import { failureOf } from '../../../../contracts/errors.ts';
import type { JobRecord } from '../../../../contracts/jobs/record.ts';
import { chooseSignature } from '../../../servable/choose-signature.ts';
import type { InferenceCall, Servable } from '../../../servable/servable.ts';
import { repaymentOf } from '../../../tensor/loans.ts';
import { type PackedTensors, packTensors } from '../../../tensor/pack.ts';
import type { JobModels } from '../job-models.ts';
import type { Answer, Call, Offer, Request } from './messages.ts';

/** The serving thread's end of a loan: holds the job's model, and runs the port's calls on it, until the port closes. */
export async function lendModel(models: JobModels, job: JobRecord, port: MessagePort): Promise<void> {
  const cancel = new AbortController();
  const closed = once(port, 'close').then(() => cancel.abort());

  async function run(
    servable: Servable,
    { signature, inputs, outputs }: Call,
    onTruncated: InferenceCall['onTruncated'],
  ): Promise<PackedTensors> {
    const computed = await servable.infer({
      signature: chooseSignature(servable, signature),
      inputs: inputs.tensors,
      outputs,
      onTruncated,
      priority: 'background',
      signal: cancel.signal,
    });
    const packed = packTensors(computed);
    repaymentOf(computed)?.();
    return packed;
  }

  async function answer(servable: Servable, call: Call): Promise<void> {
    const { id, inputs } = call;
    const truncatedRows: number[] = [];
    const outcome = await run(servable, call, (rows) => {
      for (const row of rows) truncatedRows.push(row);
    }).catch(failureOf);
    // The inputs' memory goes back too. Left here, it would hurry this thread's collector.
    const moved = 'memory' in outcome ? [inputs.memory, outcome.memory] : [inputs.memory];
    port.postMessage({ id, outcome, truncatedRows } satisfies Answer, moved);
  }

  try {
    await models.use(job, async (servable, pin) => {
      port.on('message', (request: Request) => {
        if (request === 'abandon') cancel.abort();
        else void answer(servable, request);
      });
      const { name, version, config, signatures, batched } = servable;
      port.postMessage({ model: { name, version, config, signatures, batched }, pin } satisfies Offer);
      await closed;
    });
  } catch (error) {
    port.postMessage({ failure: failureOf(error) } satisfies Offer);
  }
}
