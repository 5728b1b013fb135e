import { MODEL_VERSION_HEADER } from '../../../contracts/http/headers.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { OFFLOAD_BODY_BYTES, offload, worthOffloading } from '../../platform/threads/offload.ts';
import { admit } from '../../servable/admit.ts';
import { takesStrings } from '../../servable/choose-signature.ts';
import type { Servable } from '../../servable/servable.ts';
import { runWithBareValues } from '../../tensor/bare-values.ts';
import { imageTypeOf } from '../../tensor/images/image-type.ts';
import { repaymentOf } from '../../tensor/loans.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { HttpReply, HttpRequest } from '../../transport/http/exchange.ts';
import { type PredictBody, readPredictBody } from './predict-body.ts';
import { writePredictJson } from './predict-json.ts';
import { readRawBody } from './raw-body.ts';

export async function predict(
  request: HttpRequest,
  servable: Servable,
  metrics: Metrics,
): Promise<HttpReply> {
  const { signal } = request;
  const body = admit(servable, () => readRawBody(request, servable) ?? readJsonBody(request, servable));
  const { signature, groups, format, outputFilter: outputs } = body instanceof Promise ? await body : body;
  const answers: NamedTensors[] = [];
  for (const group of groups) {
    answers.push(
      await runWithBareValues(signature, group, (inputs) =>
        servable.infer({ signature, inputs, outputs, signal, uncounted: answers.length > 0 }),
      ),
    );
  }

  const picture = request.headers.accept?.startsWith('image/') ? onlyPicture(answers) : undefined;
  if (picture !== undefined) return answer(servable, [picture], `image/${imageTypeOf(picture)}`);

  const { strictJson } = servable.config;
  const { pieces, nonFinite } = worthOffloading(answers)
    ? await offload('writePredictJson', [format, answers, strictJson], signal)
    : writePredictJson(format, answers, strictJson);
  for (const outputs of answers) repaymentOf(outputs)?.();
  if (nonFinite > 0) metrics.series('NonFiniteOutputs', { model: servable.name })(nonFinite);
  return answer(servable, pieces);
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

function readJsonBody({ body, signal }: HttpRequest, servable: Servable): PredictBody | Promise<PredictBody> {
  if (body.length < OFFLOAD_BODY_BYTES || takesStrings(servable)) return readPredictBody(body, servable);

  const { name, version, signatures } = servable;
  const { signature, defaults, batch, extraKeys, raggedInstances } = servable.config;
  const config = { signature, defaults, batch, extraKeys, raggedInstances };
  const choices = { name, version, signatures, config };
  return offload('readPredictBody', [body, choices], signal).then((read) => {
    // What comes back is a copy, and signatures are known by their identity.
    const original = [...signatures.values()]
      .flatMap((each) => (each.raw ? [each, each.raw] : [each]))
      .find((each) => each.name === read.signature.name && !each.raw === !read.signature.raw);
    return { ...read, signature: original ?? read.signature };
  });
}

/** The encoded picture that is the whole answer, if one is. */
function onlyPicture(answers: readonly NamedTensors[]): Uint8Array | undefined {
  const [tensor, another] = answers.flatMap((outputs) => [...outputs.values()]);
  const [bytes, more] = tensor?.dtype === 'string' && another === undefined ? tensor.data : [];
  return bytes !== undefined && more === undefined && imageTypeOf(bytes) !== undefined ? bytes : undefined;
}
