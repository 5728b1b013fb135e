import { FLEET_PATH, type FleetSummary, WAKE_PATH } from '../contracts/http/gateway-api.ts';
import {
  type Datatype,
  decodeInferReply,
  encodeInferRequest,
  HEADER_LENGTH,
  type InputTensor,
  type OutputTensor,
} from './binary-tensors.ts';
import { Connection, type ConnectionOptions, type RequestOptions, requireSuccess } from './connection.ts';
import { deliver } from './deliver.ts';
import { parseJson, stringifyJson } from './json.ts';
import { pause, withDeadline, withRetries } from './retry.ts';

export interface ClientOptions extends ConnectionOptions {
  /** How long a call may take in all, cold start included. @default 1200 */
  readonly timeoutSeconds?: number;
  /** How long a worker may take over a call before it is queued instead. 0 queues every call. @default 120 */
  readonly waitSeconds?: number;
  /** Further tries after a lost connection, a full server or throttling. @default 5 */
  readonly retries?: number;
  /** Told when a call has gone to the queue, as it does while the fleet wakes. */
  readonly onQueued?: (id: string) => void;
}

export interface CallOptions {
  /** @default the one that the deployment serves */
  readonly version?: number;
  readonly signal?: AbortSignal;
}

export interface PredictOptions extends CallOptions {
  readonly label?: string;
  readonly signature?: string;
}

export interface InferOptions extends CallOptions {
  /** @default all */
  readonly outputs?: readonly string[];
}

/** One model's part of the types that `tensorlane inspect --types` writes. */
export interface ModelTypes {
  readonly instance: unknown;
  readonly prediction: unknown;
}

export interface TensorMetadata {
  readonly name: string;
  readonly datatype: Datatype;
  /** -1 is any size. */
  readonly shape: readonly number[];
}

export interface ModelMetadata {
  readonly name: string;
  readonly versions: readonly string[];
  readonly platform: string;
  readonly inputs: readonly TensorMetadata[];
  readonly outputs: readonly TensorMetadata[];
}

/** Calls models from Node or a browser. Cold starts, slow calls and large payloads need nothing of the caller. */
export class TensorlaneClient<Models extends Record<keyof Models, ModelTypes> = Record<string, ModelTypes>> {
  private readonly connection: Connection;
  private readonly options: ClientOptions;
  private readonly timeoutSeconds: number;

  constructor(options: ClientOptions) {
    this.connection = new Connection(options);
    this.options = options;
    this.timeoutSeconds = options.timeoutSeconds ?? 1200;
    for (const name of ['timeoutSeconds', 'waitSeconds', 'retries'] as const) {
      const value = options[name] ?? 0;
      if (!(value >= 0)) throw new TypeError(`${name} is ${value}, but must be 0 or more.`);
    }
  }

  /** One prediction for each instance, in order. */
  async predict<Name extends keyof Models & string>(
    model: Name,
    instances: readonly Models[Name]['instance'][],
    options: PredictOptions = {},
  ): Promise<Models[Name]['prediction'][]> {
    const response = await this.call(`${modelPath('v1', model, options)}:predict`, {
      headers: { 'content-type': 'application/json' },
      body: stringifyJson({ signature_name: options.signature, instances }),
      signal: options.signal,
    });
    return (parseJson(await response.text()) as { predictions: Models[Name]['prediction'][] }).predictions;
  }

  /** Whole tensors in and out, as bytes. Far smaller and quicker than JSON where they are large. */
  async infer(
    model: keyof Models & string,
    inputs: Readonly<Record<string, InputTensor>>,
    options: InferOptions = {},
  ): Promise<Record<string, OutputTensor>> {
    const { body, headerLength } = encodeInferRequest(inputs, options.outputs);
    const headers = { 'content-type': 'application/octet-stream', [HEADER_LENGTH]: String(headerLength) };
    const path = `${modelPath('v2', model, options)}/infer`;
    const response = await this.call(path, { headers, body, signal: options.signal });
    return decodeInferReply(await response.arrayBuffer(), Number(response.headers.get(HEADER_LENGTH)));
  }

  /** A model's inputs and outputs. It wakes no worker. */
  async metadata(model: keyof Models & string, options: CallOptions = {}): Promise<ModelMetadata> {
    return (await this.call(modelPath('v2', model, options), { signal: options.signal })).json();
  }

  /** Starts a worker ahead of need, and resolves once one takes requests. Only a gateway offers this. */
  wake(options: Pick<CallOptions, 'signal'> = {}): Promise<FleetSummary> {
    return withDeadline(this.timeoutSeconds, options.signal, async (signal) => {
      let fleet: FleetSummary = await (await this.call(WAKE_PATH, { method: 'POST', signal })).json();
      for (let poll = 1; fleet.workers === 0; poll++) {
        await pause(Math.min(poll * 250, 5_000), signal);
        fleet = await (await this.call(FLEET_PATH, { signal })).json();
      }
      return fleet;
    });
  }

  /** Any other route, with the same retries and waits. Like the global `fetch`, it resolves whatever the status. */
  fetch(path: string, request: RequestOptions = {}): Promise<Response> {
    const { waitSeconds = 120, retries = 5, onQueued } = this.options;
    const { method = request.body === undefined ? 'GET' : 'POST' } = request;
    return withDeadline(this.timeoutSeconds, request.signal, (signal) =>
      method === 'POST'
        ? deliver(this.connection, path, request, { waitSeconds, retries, onQueued, signal })
        : withRetries(() => this.connection.fetch(path, { ...request, signal }), { retries, signal }),
    );
  }

  private async call(path: string, request: RequestOptions): Promise<Response> {
    return requireSuccess(await this.fetch(path, request));
  }
}

function modelPath(protocol: 'v1' | 'v2', model: string, { version, label }: PredictOptions): string {
  if (version !== undefined && label !== undefined)
    throw new TypeError('Give a version or a label, not both.');
  const path = `/${protocol}/models/${encodeURIComponent(model)}`;
  if (version !== undefined) return `${path}/versions/${version}`;
  return label === undefined ? path : `${path}/labels/${encodeURIComponent(label)}`;
}
