/** Lets the job thread lease and call a servable that lives on the serving thread. Both ends are here. */
import { setMaxListeners } from 'node:events';
import type { JobRecord, ModelPin } from '../../../../contracts/jobs/record.ts';
import { answerLine } from '../../../datasets/openai/answer-lines.ts';
import type { BatchRequest, BatchResponse } from '../../../datasets/records.ts';
import type { IncomingCall, Rpc } from '../../../platform/rpc.ts';
import { chooseSignature, type InferenceCall, type ModelInterface } from '../../../servable/call.ts';
import type { Servable } from '../../../servable/servable.ts';
import { releaseOutputs } from '../../../tensor/output-memory.ts';
import { type PackedTensors, packTensors } from '../../../tensor/pack.ts';
import type { NamedTensors } from '../../../tensor/tensor.ts';
import type { JobLease } from '../live-job.ts';

type RemoteLease = { leaseId: number; description: ModelInterface; pin?: ModelPin };

interface RemoteCall extends Pick<InferenceCall, 'outputs'> {
  readonly leaseId: number;
  readonly signature: string;
  readonly inputs: PackedTensors;
}

/** The methods that the serving thread offers. */
export interface LeaseMethods {
  acquire(job: JobRecord, call: IncomingCall): Promise<RemoteLease>;
  infer(params: RemoteCall, call: IncomingCall): Promise<{ outputs: NamedTensors; truncatedRows: number[] }>;
  answerLine(params: BatchRequest & { leaseId: number }, call: IncomingCall): Promise<BatchResponse>;
  release(leaseId: number): void;
}

/** The serving thread's end. It holds each lease until the job thread releases it, or until `threadEnded` resolves. */
export function serveLeases(
  acquire: (job: JobRecord) => Promise<JobLease<Servable>>,
  threadEnded: Promise<unknown>,
): LeaseMethods {
  const leases = new Map<number, JobLease<Servable>>();
  let lastId = 0;

  function release(leaseId: number): void {
    leases.get(leaseId)?.release();
    leases.delete(leaseId);
  }
  void threadEnded.then(() => [...leases.keys()].forEach(release));

  return {
    release,

    async acquire(job, { signal }) {
      const lease = await acquire(job);
      const leaseId = ++lastId;
      leases.set(leaseId, lease);
      // The thread may have ended while the model loaded.
      if (signal.aborted) release(leaseId);
      const { name, version, config, signatures, batched } = lease.servable;
      return { leaseId, description: { name, version, config, signatures, batched }, pin: lease.pin };
    },

    async infer({ leaseId, signature, inputs, outputs }, { signal, reply }) {
      // The inputs' memory goes back with the answer. Left here, it would make this thread collect more often.
      reply.transfer = [inputs.memory];
      const { servable } = leases.get(leaseId) as JobLease<Servable>;
      const truncatedRows: number[] = [];
      const computed = await servable.infer({
        signature: chooseSignature(servable, signature),
        inputs: inputs.tensors,
        outputs,
        onTruncated(rows) {
          for (const row of rows) truncatedRows.push(row);
        },
        priority: 'background',
        signal,
      });
      const packed = packTensors(computed);
      // A lease lasts for a whole shard, so each answer's memory is freed as soon as it has been copied.
      releaseOutputs(computed);
      reply.transfer = [inputs.memory, packed.memory];
      return { outputs: packed.tensors, truncatedRows };
    },

    answerLine({ leaseId, ...request }, { signal }) {
      return answerLine((leases.get(leaseId) as JobLease<Servable>).servable, request, signal);
    },
  };
}

/** The job thread's end. Calls that have not begun are dropped when `signal` aborts, or the lease is released. */
export async function acquireRemote(
  servingThread: Rpc<LeaseMethods>,
  job: JobRecord,
  signal: AbortSignal,
): Promise<JobLease> {
  const { leaseId, description, pin } = await servingThread.call('acquire', job);
  const released = new AbortController();
  const unwanted = AbortSignal.any([signal, released.signal]);
  setMaxListeners(0, unwanted);

  async function infer(call: InferenceCall): Promise<NamedTensors> {
    const inputs = packTensors(call.inputs);
    const { outputs, truncatedRows } = await servingThread.call(
      'infer',
      { leaseId, signature: call.signature.name, inputs, outputs: call.outputs },
      { signal: unwanted, transfer: [inputs.memory] },
    );
    if (truncatedRows.length > 0) call.onTruncated?.(truncatedRows);
    return outputs;
  }

  function askForLine(request: BatchRequest): Promise<BatchResponse> {
    return servingThread.call('answerLine', { leaseId, ...request }, { signal: unwanted });
  }

  function release(): void {
    released.abort();
    servingThread.notify('release', leaseId);
  }

  return { servable: { ...description, infer, answerLine: askForLine }, pin, release };
}
