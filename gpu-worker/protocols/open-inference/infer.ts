import { invalid, quote } from '../../../contracts/errors.ts';
import type { RequestDetails, ResponseParameters } from '../../backends/backend.ts';
import { chooseSignature } from '../../servable/call.ts';
import type { Lease } from '../../servable/lease.ts';
import type { Servable } from '../../servable/servable.ts';
import { adaptCall, checkRows } from '../../servable/triton/call.ts';
import { contractOf } from '../../servable/triton/contract.ts';
import { isFloat, isHalf } from '../../tensor/dtype.ts';
import type { Signature } from '../../tensor/signature.ts';
import { type NamedTensors, numbersOf, type Tensor } from '../../tensor/tensor.ts';
import { countParameter, type InferRequest, refuseSharedMemory, textParameter } from './request.ts';

export interface InferResult {
  readonly request: InferRequest;
  /** In the order in which they were asked for. */
  readonly outputs: NamedTensors;
  /** What the model put in its response, if anything. */
  readonly parameters?: ResponseParameters;
}

/** Checks a request as Triton would, and runs it. */
export async function infer(lease: Lease, request: InferRequest): Promise<InferResult> {
  const { servable, signal } = lease;
  const contract = contractOf(servable, signatureFor(servable, request));
  const counts = classCounts(request);
  const wanted = [...counts.keys()];
  const { inputs, outputs, toClient } = adaptCall(servable.name, contract, request.inputs, wanted);
  checkRows(servable.name, contract, request.inputs);
  const timeoutMs = queueTimeoutMs(servable, request);
  const startBy = timeoutMs > 0 ? performance.now() + timeoutMs : undefined;
  let parameters: ResponseParameters | undefined;
  const details: RequestDetails = {
    id: request.id,
    parameters: request.parameters,
    onResponse: (given) => {
      parameters = given;
    },
  };
  const call = { signature: contract.signature, inputs, outputs, startBy, signal, details };
  const computed = toClient(await lease.infer(call));
  if (counts.size === 0) return { request, outputs: computed, parameters };

  const answers = new Map<string, Tensor>();
  for (const [name, count] of counts) {
    const tensor = computed.get(name);
    // A Triton model in Python may leave an output out.
    if (tensor === undefined) continue;
    const labels = count ? contract.outputs.find((output) => output.name === name)?.labels : undefined;
    answers.set(name, count ? classify(tensor, { name, count, batched: contract.batched, labels }) : tensor);
  }
  return { request, outputs: answers, parameters };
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

interface ClassificationSpec {
  /** The output's, for messages. */
  readonly name: string;
  readonly count: number;
  readonly batched: boolean;
  readonly labels?: readonly string[];
}

type Scores = ArrayLike<number | bigint>;

/** Up to this many, the best are kept while passing once over the scores. More than that, and all are sorted. */
const FEW = 64;

/** Triton's classification: the best `count` of each row, best first, as `score:index` or `score:index:label`. */
export function classify(tensor: Tensor, { name, count, batched, labels }: ClassificationSpec): Tensor {
  if (tensor.dtype === 'string' || tensor.dtype === 'bool') {
    throw invalid(`class result not available for output ${quote(name)}, which is not numbers`);
  }
  const scores: Scores = isHalf(tensor.dtype) ? numbersOf(tensor) : tensor.data;
  const hasRows = batched && tensor.shape.length > 1;
  const rows = hasRows ? (tensor.shape[0] as number) : 1;
  const classes = scores.length / rows || 0;
  const kept = Math.min(count, classes);

  const data: Uint8Array[] = [];
  for (let start = 0; start < scores.length; start += classes) {
    for (const at of best(scores, start, start + classes, kept)) {
      const score = isFloat(tensor.dtype) ? sixDecimals(scores[at] as number) : scores[at];
      const label = labels?.[at - start];
      data.push(Buffer.from(`${score}:${at - start}${label ? `:${label}` : ''}`));
    }
  }
  return { dtype: 'string', shape: hasRows ? [rows, kept] : [kept], data };
}

/** The places of the highest scores. Of equal ones the first wins, and NaN loses to all. */
function best(scores: Scores, start: number, end: number, count: number): number[] {
  const scoreAt = (at: number): number | bigint => {
    const score = scores[at] as number | bigint;
    return Number.isNaN(score) ? Number.NEGATIVE_INFINITY : score;
  };
  const beats = (a: number, b: number): boolean => scoreAt(a) > scoreAt(b);
  if (count > FEW) {
    const all = Array.from({ length: end - start }, (_, index) => start + index);
    return all.sort((a, b) => Number(beats(b, a)) - Number(beats(a, b))).slice(0, count);
  }
  const places: number[] = [];
  for (let at = start; at < end; at++) {
    let rank = places.length;
    while (rank > 0 && beats(at, places[rank - 1] as number)) rank--;
    if (rank < count) places.splice(rank, 0, at);
    if (places.length > count) places.pop();
  }
  return places;
}

/** As C's `%f` prints it, where `toFixed` differs: in the words, past 1e21, at -0, and on a tie. */
function sixDecimals(value: number): string {
  if (Number.isNaN(value)) return 'nan';
  if (value < 0 || Object.is(value, -0)) return `-${sixDecimals(-value)}`;
  if (value >= 1e21) return Number.isFinite(value) ? `${BigInt(value)}.000000` : 'inf';
  // Only an odd number of 128ths lies halfway, and it goes to the even neighbour.
  const roundsDown = (value * 128) % 4 === 1;
  return roundsDown ? value.toFixed(7).slice(0, -1) : value.toFixed(6);
}
