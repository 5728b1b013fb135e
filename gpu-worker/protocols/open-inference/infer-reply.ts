import { DATATYPES } from '../../config/triton/data-types.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { offload } from '../../platform/offload.ts';
import type { Servable } from '../../servable/servable.ts';
import type { DType } from '../../tensor/dtype.ts';
import { JsonWriter, type WrittenJson, worthOffloading } from '../../tensor/json/writer.ts';
import { toRaw } from '../../tensor/raw-bytes.ts';
import { type NamedTensors, type Shape, sameShape, type Tensor } from '../../tensor/tensor.ts';
import { type HttpReply, modelReply } from '../../transport/http/exchange.ts';
import type { InferResult } from './infer.ts';
import { JSON_LENGTH_HEADER } from './infer-body.ts';
import { flagParameter, NO_PARAMETERS } from './request.ts';

/** The JSON, and after it a view of each output that was asked for in binary. */
export function inferReply(
  { name: model, version, config }: Servable,
  { request, outputs, parameters: own }: InferResult,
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
    if (binary.length === 0) return modelReply(version, pieces);
    const { status, headers, body } = modelReply(version, [...pieces, ...binary], 'application/octet-stream');
    return { status, headers: { [JSON_LENGTH_HEADER]: String(bytes), ...headers }, body };
  }

  const head: ReplyHead = {
    id: request.id,
    parameters: own,
    model,
    version,
    outputs: heads,
    strictJson: config.strictJson,
  };
  return worthOffloading([inline])
    ? offload(writeInferJson, [head, inline], { signal }).then(replyWith)
    : replyWith(writeInferJson(head, inline));
}

export interface ReplyHead {
  readonly id: string;
  readonly parameters?: InferResult['parameters'];
  readonly model: string;
  readonly version: number;
  readonly outputs: readonly OutputHead[];
  readonly strictJson: boolean | undefined;
}

export interface OutputHead {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: Shape;
  /** For one whose data follows the JSON. */
  readonly binaryBytes: number | undefined;
}

/** One reply's JSON is most often that of the last, but for its id, its parameters and its data. */
let latest: { readonly head: ReplyHead; readonly frame: readonly Uint8Array[] } | undefined;

/** The JSON of an infer reply. `inline` holds the outputs whose data goes in it, in the order of the head's. */
export function writeInferJson(head: ReplyHead, inline: NamedTensors): WrittenJson {
  if (latest === undefined || !areAlike(latest.head, head)) latest = { head, frame: frameOf(head) };
  const { frame } = latest;
  const writer = new JsonWriter(head).raw(head.id ? `{"id":${JSON.stringify(head.id)},` : '{');
  if (head.parameters) writer.bytes(Buffer.from(`"parameters":${JSON.stringify(head.parameters)},`));
  let part = 0;
  for (const tensor of inline.values()) writer.bytes(frame[part++] as Uint8Array).flat(tensor);
  return writer.bytes(frame[part] as Uint8Array).finish();
}

/** What stands before, between and after the lists of data. */
function frameOf({ model, version, outputs }: ReplyHead): Uint8Array[] {
  const described = outputs.map(({ name, dtype, shape, binaryBytes }) => {
    const rest = binaryBytes === undefined ? '"data":\n' : `"parameters":{"binary_data_size":${binaryBytes}}`;
    return `{"name":${JSON.stringify(name)},"datatype":"${DATATYPES[dtype]}","shape":[${shape}],${rest}}`;
  });
  const text = `"model_name":${JSON.stringify(model)},"model_version":"${version}","outputs":[${described}]}`;
  return text.split('\n').map((part) => Buffer.from(part));
}

function areAlike(a: ReplyHead, b: ReplyHead): boolean {
  if (a.model !== b.model || a.version !== b.version || a.outputs.length !== b.outputs.length) return false;
  return a.outputs.every(({ name, dtype, shape, binaryBytes }, index) => {
    const other = b.outputs[index] as OutputHead;
    const sameData = dtype === other.dtype && binaryBytes === other.binaryBytes;
    return name === other.name && sameData && sameShape(shape, other.shape);
  });
}
