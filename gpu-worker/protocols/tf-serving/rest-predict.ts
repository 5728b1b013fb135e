import { MODEL_VERSION_HEADER } from '../../../contracts/headers.ts';
import { imageTypeOf } from '../../images/image-type.ts';
import type { Servable } from '../../scheduling/servable.ts';
import type { Metrics } from '../../telemetry/metrics.ts';
import { countPredictions, writeOutputs, writePrediction } from '../../tensor/json/predictions.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { HttpReply, HttpRequest } from '../http/exchange.ts';
import { type PredictBody, readPredictBody } from './predict-body.ts';
import { readRawBody } from './raw-body.ts';

export async function predict(
  request: HttpRequest,
  servable: Servable,
  metrics: Metrics,
): Promise<HttpReply> {
  const { signature, groups, format, outputFilter } = readRequest(request, servable);
  const answers: NamedTensors[] = [];
  for (const inputs of groups) {
    const uncounted = answers.length > 0;
    answers.push(
      await servable.infer({
        signature,
        inputs,
        outputs: outputFilter,
        abandoned: request.abandoned,
        uncounted,
      }),
    );
  }

  const picture = request.headers.accept?.startsWith('image/') ? onlyPicture(answers) : undefined;
  if (picture !== undefined) return answer(servable, [picture], `image/${imageTypeOf(picture)}`);

  const writer = new JsonWriter(servable.config);
  if (format === 'instances') writePredictions(writer, answers);
  else writeOutputs(writer.raw('{"outputs":'), answers[0] as NamedTensors);
  if (writer.nonFinite > 0) metrics.series('NonFiniteOutputs', { model: servable.name })(writer.nonFinite);
  return answer(servable, writer.raw('}').take());
}

export function answer(
  servable: Servable,
  body: readonly Uint8Array[],
  type = 'application/json',
): HttpReply {
  return {
    status: 200,
    headers: { 'content-type': type, [MODEL_VERSION_HEADER]: String(servable.version) },
    body,
  };
}

function readRequest(request: HttpRequest, servable: Servable): PredictBody {
  try {
    return readRawBody(request, servable) ?? readPredictBody(request.body, servable);
  } catch (error) {
    servable.countRefusal(error);
    throw error;
  }
}

function writePredictions(writer: JsonWriter, answers: readonly NamedTensors[]): void {
  let written = 0;
  writer.raw('{"predictions":[');
  for (const outputs of answers) {
    const rows = countPredictions(outputs);
    for (let row = 0; row < rows; row++)
      writePrediction(written++ > 0 ? writer.raw(',') : writer, outputs, row);
  }
  writer.raw(']');
}

/** The encoded picture that is the whole answer, if one is. */
function onlyPicture(answers: readonly NamedTensors[]): Uint8Array | undefined {
  const [tensor, another] = answers.flatMap((outputs) => [...outputs.values()]);
  const [bytes, more] = tensor?.dtype === 'string' && another === undefined ? tensor.data : [];
  return bytes !== undefined && more === undefined && imageTypeOf(bytes) !== undefined ? bytes : undefined;
}
