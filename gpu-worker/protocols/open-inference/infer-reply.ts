import { MODEL_VERSION_HEADER } from '../../../contracts/http/headers.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { offload, worthOffloading } from '../../platform/threads/offload.ts';
import type { Servable } from '../../servable/servable.ts';
import { toRaw } from '../../servable/triton/raw-tensor.ts';
import type { WrittenJson } from '../../tensor/json/writer.ts';
import type { Tensor } from '../../tensor/tensor.ts';
import type { HttpReply } from '../../transport/http/exchange.ts';
import type { InferResult } from './infer.ts';
import { JSON_LENGTH_HEADER } from './infer-body.ts';
import { type OutputHead, type ReplyHead, writeInferJson } from './infer-json.ts';
import { flagParameter, NO_PARAMETERS } from './request.ts';

/** The JSON, and after it a view of each output that was asked for in binary. */
export function inferReply(
  { name: model, version, config }: Servable,
  { request, outputs, repay }: InferResult,
  metrics: Metrics,
  signal: AbortSignal,
): HttpReply | Promise<HttpReply> {
  const allBinary = flagParameter(request.parameters, 'binary_data_output') ?? false;
  const heads: OutputHead[] = [];
  const inline = new Map<string, Tensor>();
  const binary: Uint8Array[] = [];
  for (const [name, tensor] of outputs) {
    const parameters = request.outputs.find((wanted) => wanted.name === name)?.parameters ?? NO_PARAMETERS;
    const bytes = (flagParameter(parameters, 'binary_data') ?? allBinary) ? toRaw(tensor) : undefined;
    if (bytes === undefined) inline.set(name, tensor);
    else binary.push(bytes);
    heads.push({ name, dtype: tensor.dtype, shape: tensor.shape, binaryBytes: bytes?.length });
  }

  function replyWith({ pieces, bytes, nonFinite }: WrittenJson): HttpReply {
    if (nonFinite > 0) metrics.series('NonFiniteOutputs', { model })(nonFinite);
    const headers: Record<string, string> = {
      'content-type': binary.length > 0 ? 'application/octet-stream' : 'application/json',
      [MODEL_VERSION_HEADER]: String(version),
    };
    if (binary.length > 0) headers[JSON_LENGTH_HEADER] = String(bytes);
    return { status: 200, headers, body: [...pieces, ...binary], onSent: repay };
  }

  const head: ReplyHead = { id: request.id, model, version, outputs: heads, strictJson: config.strictJson };
  return worthOffloading([inline])
    ? offload('writeInferJson', [head, inline], signal).then(replyWith)
    : replyWith(writeInferJson(head, inline));
}
