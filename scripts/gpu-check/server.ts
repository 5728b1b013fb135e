import { connectHttp, httpRequest, type Reply } from '../../cli/bench/connection.ts';
import type { Exchange, Load } from '../../cli/bench/load.ts';
import {
  decodeInferReply,
  encodeInferRequest,
  HEADER_LENGTH,
  type InputTensor,
} from '../../client/binary-tensors.ts';
import type { NumericTensor } from '../../gpu-worker/tensor/tensor.ts';
import type { Child } from './child.ts';

type Inputs = Readonly<Record<string, InputTensor>>;

/** A running `tensorlane serve`, as its callers see it. It loads only the models that it is told to. */
export class Server {
  readonly stop: () => Promise<void>;
  private readonly port: number;
  private readonly loads = new Map<string, Promise<unknown>>();

  constructor(child: Child, port: number) {
    this.stop = () => child.stop();
    this.port = port;
  }

  /** A model that failed to load is not tried again. */
  async load(model: string): Promise<void> {
    if (!this.loads.has(model)) this.loads.set(model, this.ask(`repository/models/${model}/load`, 'POST'));
    await this.loads.get(model);
  }

  async unload(model: string): Promise<void> {
    this.loads.delete(model);
    await this.ask(`repository/models/${model}/unload`, 'POST');
  }

  async requireReady(): Promise<void> {
    await this.ask('health/ready');
  }

  /** `KIND_GPU` or `KIND_CPU`. */
  async deviceOf(model: string): Promise<string> {
    await this.load(model);
    return JSON.parse(await this.ask(`models/${model}/config`)).instance_group[0].kind;
  }

  async countsOf(model: string): Promise<{ rows: number; runs: number }> {
    const [counts] = JSON.parse(await this.ask(`models/${model}/stats`)).model_stats;
    return { rows: counts.inference_count, runs: counts.execution_count };
  }

  async send(model: string, inputs: Inputs): Promise<Reply> {
    await this.load(model);
    const connection = await connectHttp(this.port);
    return connection.call(exchangeOf(model, inputs).request).finally(connection.close);
  }

  /** The model's output `y`. */
  async infer(model: string, inputs: Inputs): Promise<NumericTensor> {
    const reply = await this.send(model, inputs);
    requireSuccess(reply);
    const headerLength = Number(new RegExp(`${HEADER_LENGTH}: *(\\d+)`, 'i').exec(reply.head)?.[1]);
    const { y } = decodeInferReply(new Uint8Array(reply.body).buffer, headerLength);
    if (!(y?.data instanceof Float32Array)) throw new Error('The answer has no output "y" of float32.');
    return { dtype: 'float32', shape: y.shape, data: y.data };
  }

  /** Traffic that sends these in turn. */
  async traffic(model: string, calls: readonly Inputs[], seconds: number): Promise<Load> {
    await this.load(model);
    const exchanges = calls.map((inputs) => exchangeOf(model, inputs));
    return { connect: () => connectHttp(this.port), exchanges, seconds };
  }

  private async ask(path: string, method = 'GET'): Promise<string> {
    const response = await fetch(`http://127.0.0.1:${this.port}/v2/${path}`, { method });
    const text = await response.text();
    if (!response.ok) throw new Error(`${response.status} for ${path}: ${text}`);
    return text;
  }
}

function exchangeOf(model: string, inputs: Inputs): Exchange {
  const { body, headerLength } = encodeInferRequest(inputs);
  const headers = { 'content-type': 'application/octet-stream', [HEADER_LENGTH]: headerLength };
  return { request: httpRequest(`/v2/models/${model}/infer`, body, headers), check: requireSuccess };
}

function requireSuccess({ status, body }: Reply): void {
  if (status !== 200) throw new Error(`${status}: ${body}`);
}
