import { invalid, kindOf, TensorlaneError } from '../../../contracts/errors.ts';
import { chooseSignature } from '../../servable/choose-signature.ts';
import type { Servable } from '../../servable/servable.ts';
import { adaptCall, checkRows } from '../../servable/triton/call.ts';
import { contractOf } from '../../servable/triton/contract.ts';
import { repaymentOf } from '../../tensor/loans.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import { classify } from './classification.ts';
import { countParameter, type InferRequest, refuseSharedMemory, textParameter } from './request.ts';

export interface InferResult {
  readonly request: InferRequest;
  /** In the order in which they were asked for. */
  readonly outputs: NamedTensors;
  /** For when the outputs have been sent. */
  readonly repay: (() => void) | undefined;
}

/** Decodes a request, checks it as Triton would, and runs it. A refusal at any stage counts against the model. */
export async function infer(
  servable: Servable,
  decode: () => InferRequest | Promise<InferRequest>,
  signal: AbortSignal,
): Promise<InferResult> {
  let submitted = false;
  let deadline = Number.POSITIVE_INFINITY;
  try {
    servable.checkRoom();
    const decoded = decode();
    const request = decoded instanceof Promise ? await decoded : decoded;
    const contract = contractOf(servable, signatureFor(servable, request));
    const counts = classCounts(request);
    const { inputs, outputs, toClient } = adaptCall(servable.name, contract, request.inputs, [
      ...counts.keys(),
    ]);
    checkRows(servable.name, contract, request.inputs);
    const timeoutMs = queueTimeoutMs(servable, request);
    if (timeoutMs > 0) deadline = performance.now() + timeoutMs;

    submitted = true;
    const dropped =
      timeoutMs > 0 ? AbortSignal.any([signal, AbortSignal.timeout(Math.ceil(timeoutMs))]) : signal;
    const computed = toClient(
      await servable.infer({ signature: contract.signature, inputs, outputs, signal: dropped }),
    );

    const answers = new Map<string, Tensor>();
    for (const name of counts.size > 0 ? counts.keys() : computed.keys()) {
      const tensor = computed.get(name) as Tensor;
      const count = counts.get(name);
      const labels = count ? contract.outputs.find((output) => output.name === name)?.labels : undefined;
      answers.set(
        name,
        count ? classify(tensor, { name, count, batched: contract.batched, labels }) : tensor,
      );
    }
    return { request, outputs: answers, repay: repaymentOf(computed) };
  } catch (error) {
    if (!submitted) servable.countRefusal(error);
    if (kindOf(error) !== 'cancelled' || performance.now() < deadline) throw error;
    throw new TensorlaneError('unavailable', 'Request timeout expired while it waited in the queue', {
      cause: error,
    });
  }
}

/** A model that prepares images or text still takes the tensors that it took before. */
function signatureFor(servable: Servable, { parameters, inputs }: InferRequest): Signature {
  const signature = chooseSignature(servable, textParameter(parameters, 'signature_name'));
  if (signature.raw === undefined) return signature;
  return [...inputs.values()].some(({ dtype }) => dtype === 'string') ? signature : signature.raw;
}

/** For each output asked for, how many classes to give, or 0 for the tensor itself. */
function classCounts({ outputs }: InferRequest): ReadonlyMap<string, number> {
  const counts = new Map<string, number>();
  for (const { name, parameters } of outputs) {
    refuseSharedMemory(parameters);
    const count = countParameter(parameters, 'classification');
    if (count === 0) throw invalid('parameter "classification" is 0, but must be 1 or more');
    counts.set(name, count ?? 0);
  }
  return counts;
}

/** How long the request may wait for its turn, or 0 for any time. A request may only shorten the model's limit. */
function queueTimeoutMs({ config }: Servable, { parameters }: InferRequest): number {
  const asked = countParameter(parameters, 'timeout');
  const policy = config.triton?.message.dynamic_batching?.default_queue_policy;
  if (policy === undefined || policy.timeout_action === 'DELAY') return 0;
  const limit = policy.default_timeout_microseconds ?? 0;
  return (policy.allow_timeout_override && asked ? Math.min(asked, limit || asked) : limit) / 1000;
}
