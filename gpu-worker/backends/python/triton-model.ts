/**
 * Triton's `model.py`. Its `execute` takes a list of separate requests, whose rows are never joined, so the list is
 * gathered here and not by the worker's batcher. The Python side is `tensorlane_host/triton_model.py`.
 *
 * A list crosses to Python as one run. The string tensor `requests` describes it in JSON, and the tensor `2/x` is input
 * `x` of its third request. The answer has the same form, with `responses`.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { type ErrorKind, invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import { DEFAULT_SIGNATURE, type Signature, withInputsNamed } from '../../tensor/signature.ts';
import {
  allowsShape,
  formatShape,
  type NamedTensors,
  type StringTensor,
  sameShape,
  type Tensor,
} from '../../tensor/tensor.ts';
import type { LoadOptions, RequestDetails, ResponseParameters, TensorModel } from '../backend.ts';
import { loadInPython, type PythonModel } from './python-host.ts';

/** Each instance is a process, with its own copy of the model. */
const MAX_INSTANCES = 32;
const MAX_REQUESTS_IN_LIST = 256;
const FINALIZE_MS = 10_000;

/** By the code of a `TritonError`. Triton answers the other codes with 400, as `precondition` is answered. */
const KINDS: Readonly<Record<string, ErrorKind>> = {
  INTERNAL: 'internal',
  INVALID_ARG: 'invalid',
  NOT_FOUND: 'not-found',
  UNAVAILABLE: 'unavailable',
  UNSUPPORTED: 'unsupported',
};

/** The fields of the completed config that decide how the model is called. */
interface Config {
  readonly name: string;
  readonly max_batch_size: number;
  readonly input: readonly { readonly name: string; readonly allow_ragged_batch?: boolean }[];
  readonly instance_group: readonly { readonly count: number }[];
  readonly dynamic_batching?: {
    readonly preferred_batch_size?: readonly number[];
    readonly max_queue_delay_microseconds?: number;
  };
}

/** A signature that no caller sees. A run of it calls `finalize`, and it carries the completed config. */
type Finalize = Signature & { readonly tritonConfig: Config };

interface Request {
  readonly inputs: NamedTensors;
  readonly outputs: readonly string[];
  readonly details: RequestDetails | undefined;
  readonly rows: number;
  readonly since: number;
  readonly resolve: (outputs: NamedTensors) => void;
  readonly reject: (error: unknown) => void;
}

interface Response {
  readonly error?: { readonly code: string; readonly message: string };
  readonly parameters: ResponseParameters;
}

export async function loadTritonModel(
  model: Omit<PythonModel, 'module'>,
  options: LoadOptions,
): Promise<TensorModel> {
  const modelFolder = await options.modelFolder?.();
  if (modelFolder === undefined) throw invalid('A Triton model loads only as a version of a repository.');
  const loadInstance = (instance: number): Promise<TensorModel> =>
    loadInPython({ ...model, module: 'triton_model', source: { modelFolder, instance } }, options);
  const instances = [await loadInstance(0)];
  try {
    const { instance_group: groups } = finalizeOf(instances[0] as TensorModel).tritonConfig;
    const count = groups.reduce((sum, group) => sum + group.count, 0);
    if (count > MAX_INSTANCES)
      throw invalid(`instance_group asks for ${count} processes, but a model may have ${MAX_INSTANCES}.`);
    while (instances.length < count) instances.push(await loadInstance(instances.length));
    return new TritonModel(instances, options.log);
  } catch (error) {
    await Promise.all(instances.map((instance) => finalizeAndClose(instance, options.log)));
    throw error;
  }
}

class TritonModel implements TensorModel {
  readonly kind = 'tensor';
  readonly format: string;
  readonly device: string;
  readonly tags: readonly string[] = [];
  readonly signatures: ReadonlyMap<string, Signature>;
  readonly concurrency: number;
  readonly tritonConfig: Config;
  private readonly signature: Signature;
  private readonly instances: readonly TensorModel[];
  private readonly idle: TensorModel[];
  private readonly log: Logger;
  /** The most requests in one call of `execute`. */
  private readonly maxRequests: number;
  /** `concurrency` bounds it. Further calls wait in the batcher. */
  private readonly waiting: Request[] = [];
  /** Those whose process has ended, and would start again only to be finalized. */
  private readonly ended = new Set<TensorModel>();
  private delay: NodeJS.Timeout | undefined;

  constructor(instances: readonly TensorModel[], log: Logger) {
    const first = instances[0] as TensorModel;
    this.instances = instances;
    this.idle = [...instances];
    this.log = log;
    this.format = first.format;
    this.device = first.device;
    this.tritonConfig = finalizeOf(first).tritonConfig;
    this.signature = first.signatures.get(DEFAULT_SIGNATURE) as Signature;
    this.signatures = new Map([[DEFAULT_SIGNATURE, this.signature]]);
    const { dynamic_batching: batching, max_batch_size: maxRows } = this.tritonConfig;
    this.maxRequests = batching && maxRows > 1 ? Math.min(maxRows, MAX_REQUESTS_IN_LIST) : 1;
    // One list gathers while another runs.
    this.concurrency = instances.length * (this.maxRequests > 1 ? 2 * this.maxRequests : 1);
  }

  run(
    _signature: Signature,
    inputs: NamedTensors,
    outputs: readonly string[],
    _bucket?: number,
    details?: RequestDetails,
  ): Promise<NamedTensors> {
    return new Promise((resolve, reject) => {
      const rows = checkRequest(this.tritonConfig, this.signature, inputs, details);
      this.waiting.push({ inputs, outputs, details, rows, since: performance.now(), resolve, reject });
      // The batcher starts all the calls that it has room for in one go.
      queueMicrotask(() => this.dispatch());
    });
  }

  async close(): Promise<void> {
    const { instances, ended, log } = this;
    await Promise.all(
      instances.map((each) => (ended.has(each) ? each.close() : finalizeAndClose(each, log))),
    );
  }

  private dispatch(): void {
    while (this.idle.length > 0 && this.waiting.length > 0) {
      const { length, delayMs } = this.nextList();
      clearTimeout(this.delay);
      if (delayMs > 0) {
        this.delay = setTimeout(() => this.dispatch(), delayMs);
        return;
      }
      const instance = this.idle.shift() as TensorModel;
      void this.execute(instance, this.waiting.splice(0, length)).then(() => {
        this.idle.push(instance);
        this.dispatch();
      });
    }
  }

  /** As in Triton: the oldest requests, while they fit and agree in shape, and how long they may wait for more. */
  private nextList(): { length: number; delayMs: number } {
    const { max_batch_size: maxRows, dynamic_batching: batching, input } = this.tritonConfig;
    const first = this.waiting[0] as Request;
    const agrees = ({ inputs }: Request): boolean =>
      input.every(({ name, allow_ragged_batch: mayDiffer }) => {
        const [own, other] = [inputs.get(name)?.shape, first.inputs.get(name)?.shape];
        return own && other ? mayDiffer || sameShape(own.slice(1), other.slice(1)) : own === other;
      });
    let [length, rows] = [1, first.rows];
    for (; length < this.maxRequests; length++) {
      const next = this.waiting[length];
      if (next === undefined) break;
      if (rows + next.rows > maxRows || !agrees(next)) return { length, delayMs: 0 };
      rows += next.rows;
    }
    const enough = Math.min(maxRows, ...(batching?.preferred_batch_size ?? []));
    if (length === this.maxRequests || rows >= enough) return { length, delayMs: 0 };
    const limitMs = (batching?.max_queue_delay_microseconds ?? 0) / 1000;
    return { length, delayMs: first.since + limitMs - performance.now() };
  }

  /** Settles every request. None is run a second time, since `execute` may have side effects. */
  private async execute(instance: TensorModel, requests: readonly Request[]): Promise<void> {
    this.ended.delete(instance);
    try {
      const computed = await instance.run(this.signature, pack(requests), []);
      const [json] = (computed.get('responses') as StringTensor).data;
      const responses: Response[] = JSON.parse(new TextDecoder().decode(json));
      for (const [index, request] of requests.entries()) {
        const outputs = new Map<string, Tensor>();
        for (const name of request.outputs) {
          const tensor = computed.get(`${index}/${name}`);
          if (tensor !== undefined) outputs.set(name, tensor);
        }
        const { error, parameters } = responses[index] as Response;
        const failure = error
          ? new TensorlaneError(KINDS[error.code] ?? 'precondition', error.message)
          : misfitOf(this.signature, request, outputs);
        if (failure !== undefined) request.reject(failure);
        else {
          if (Object.keys(parameters).length > 0) request.details?.onResponse?.(parameters);
          request.resolve(outputs);
        }
      }
    } catch (error) {
      // Imported here, so that detecting a model loads no koffi.
      const { HostEnded } = await import('../host/host-process.ts');
      if ((error as Error).cause instanceof HostEnded) this.ended.add(instance);
      for (const { reject } of requests) reject(error);
    }
  }
}

/** The model relies on Triton to have checked these, whatever route a request took. Returns its number of rows. */
function checkRequest(
  { name: model, max_batch_size: maxRows }: Config,
  signature: Signature,
  inputs: NamedTensors,
  details: RequestDetails | undefined,
): number {
  const rows = maxRows > 0 ? (inputs.values().next().value?.shape[0] ?? 1) : 1;
  for (const { name, shape: declared = [] } of withInputsNamed(signature, inputs.keys()).inputs) {
    const { shape } = inputs.get(name) as Tensor;
    const expected = maxRows > 0 ? declared.with(0, rows) : declared;
    if (allowsShape(expected, shape)) continue;
    throw invalid(
      `unexpected shape for input '${name}' for model '${model}'. Expected ${formatShape(expected)}, got ${formatShape(shape)}.`,
    );
  }
  if (maxRows > 0 && (rows > maxRows || rows === 0)) {
    throw invalid(
      `inference request batch-size must be ${rows === 0 ? '>= 1' : `<= ${maxRows}`} for '${model}', but is ${rows}`,
    );
  }
  for (const [key, value] of details?.parameters ?? []) {
    // A larger integer has been rounded on its way here.
    if (value === null || (typeof value === 'number' && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER)))
      throw invalid(`parameter ${quote(key)} must be a string, true, false or a number within ±2^53`);
  }
  return rows;
}

function pack(requests: readonly Request[]): NamedTensors {
  const tensors = new Map<string, Tensor>();
  const heads = requests.map(({ inputs, outputs, details }, index) => {
    for (const [name, tensor] of inputs) tensors.set(`${index}/${name}`, tensor);
    const parameters = Object.fromEntries(details?.parameters ?? []);
    return { id: details?.id ?? '', parameters, inputs: [...inputs.keys()], outputs };
  });
  return tensors.set('requests', { dtype: 'string', shape: [1], data: [Buffer.from(JSON.stringify(heads))] });
}

/**
 * Triton passes on whatever outputs a response has, of whatever type, and so does the Open Inference Protocol here.
 * Other routes and the writers of jobs go by the signature.
 */
function misfitOf(
  signature: Signature,
  request: Request,
  outputs: NamedTensors,
): TensorlaneError | undefined {
  if (request.details !== undefined) return undefined;
  for (const { name, dtype } of signature.outputs) {
    const given = outputs.get(name)?.dtype;
    if (given === dtype || !request.outputs.includes(name)) continue;
    const gave = given === undefined ? 'left it out' : `gave ${given}`;
    return new TensorlaneError(
      'internal',
      `Output ${quote(name)} is ${dtype} in the config, but the model ${gave}.`,
    );
  }
  return undefined;
}

function finalizeOf(instance: TensorModel): Finalize {
  return instance.signatures.get('finalize') as Finalize;
}

async function finalizeAndClose(instance: TensorModel, log: Logger): Promise<void> {
  const finalize = finalizeOf(instance);
  const failure = await Promise.race([
    instance.run(finalize, new Map(), []).then(() => undefined, messageOf),
    sleep(FINALIZE_MS, `it took over ${FINALIZE_MS / 1000} s`, { ref: false }),
  ]);
  if (failure !== undefined) log.warn(`${finalize.tritonConfig.name}: finalize failed: ${failure}`);
  await instance.close();
}
