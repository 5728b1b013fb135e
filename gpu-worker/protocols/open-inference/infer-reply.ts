import { MODEL_VERSION_HEADER } from '../../../contracts/headers.ts';
import { DATATYPES } from '../../models/config/triton/data-types.ts';
import { toRaw } from '../../models/config/triton/raw-tensor.ts';
import type { Servable } from '../../scheduling/servable.ts';
import type { Metrics } from '../../telemetry/metrics.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import type { HttpReply } from '../http/exchange.ts';
import type { InferResult } from './infer.ts';
import { JSON_LENGTH_HEADER } from './infer-body.ts';
import { flagParameter, NO_PARAMETERS } from './request.ts';

/** The JSON, and after it a view of each output that was asked for in binary. */
export function inferReply(
  { name, version, config }: Servable,
  { request, outputs }: InferResult,
  metrics: Metrics,
): HttpReply {
  const allBinary = flagParameter(request.parameters, 'binary_data_output') ?? false;
  const writer = new JsonWriter(config);
  const binary: Uint8Array[] = [];
  // Text is gathered, and handed to the writer only where JSON data interrupts it.
  let text = `{${request.id ? `"id":${JSON.stringify(request.id)},` : ''}`;
  text += `"model_name":${JSON.stringify(name)},"model_version":"${version}","outputs":[`;
  let comma = '';
  for (const [output, tensor] of outputs) {
    text += `${comma}{"name":${JSON.stringify(output)},"datatype":"${DATATYPES[tensor.dtype]}","shape":[${tensor.shape}],`;
    comma = ',';
    const parameters = request.outputs.find((wanted) => wanted.name === output)?.parameters ?? NO_PARAMETERS;
    if (flagParameter(parameters, 'binary_data') ?? allBinary) {
      const bytes = toRaw(tensor);
      binary.push(bytes);
      text += `"parameters":{"binary_data_size":${bytes.length}}}`;
    } else {
      writer.raw(`${text}"data":`).flat(tensor);
      text = '}';
    }
  }
  writer.raw(`${text}]}`);
  if (writer.nonFinite > 0) metrics.series('NonFiniteOutputs', { model: name })(writer.nonFinite);

  const headers: Record<string, string> = {
    'content-type': binary.length > 0 ? 'application/octet-stream' : 'application/json',
    [MODEL_VERSION_HEADER]: String(version),
  };
  if (binary.length > 0) headers[JSON_LENGTH_HEADER] = String(writer.length);
  return { status: 200, headers, body: [...writer.take(), ...binary] };
}
