import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { decodeSegment } from '../../../contracts/http/target.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { OFFLOAD_BODY_BYTES, offload } from '../../platform/offload.ts';
import type { ModelRef } from '../../repository/status.ts';
import type { RepositoryView } from '../../repository/view.ts';
import { takesStrings } from '../../servable/call.ts';
import type { Lease, LiveRequest, Reply } from '../../servable/lease.ts';
import type { Servable } from '../../servable/servable.ts';
import {
  type Classification,
  classify,
  type ExampleCall,
  exampleSignature,
  type Method,
  regress,
} from '../../servable/tf-serving/calls.ts';
import { runWithBareValues } from '../../tensor/bare-values.ts';
import { onlyImage } from '../../tensor/images/image-type.ts';
import { readFeatures } from '../../tensor/json/instance-decoder.ts';
import { JsonReader, OPEN_LIST } from '../../tensor/json/reader.ts';
import { JsonWriter, worthOffloading, writePredictJson } from '../../tensor/json/writer.ts';
import { encodeExample } from '../../tensor/proto/example.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import {
  type HttpReply,
  type HttpRequest,
  jsonReply,
  modelReply,
  type Router,
} from '../../transport/http/exchange.ts';
import { describeVersion, metadataJson, modelStatus } from './metadata.ts';
import {
  inItem,
  type PredictBody,
  readBody,
  readPredictBody,
  readRawBody,
  readSignatureName,
} from './predict-body.ts';

// Some clients percent-encode the colon.
const ROUTE =
  /^\/v1\/models\/([^/:]+?)(?:\/versions\/(\d+)|\/labels\/([^/:]+?))?(?:(?::|%3A)(predict|classify|regress)|\/(metadata))?$/i;

/** Answers a request with a lease. `api` is TensorFlow Serving's name for it: `Predict`, `Classify` and so on. */
export type Answer = <R extends Reply>(
  entrypoint: 'REST' | 'GRPC',
  api: string,
  ref: ModelRef,
  request: LiveRequest,
  work: (lease: Lease) => Promise<R>,
) => Promise<R>;

export function answerFrom(repository: RepositoryView): Answer {
  return (_entrypoint, _api, ref, request, work) =>
    repository.acquireNow(ref, request.signal)?.answer(work, request) ??
    repository.acquire(ref, request.signal).then((lease) => lease.answer(work, request));
}

/** What a path asks for. */
interface Route {
  readonly path: string;
  readonly method: 'GET' | 'POST';
  readonly ref: ModelRef;
  /** In lower case. It is absent for a model's status. */
  readonly action: string | undefined;
}

/** TensorFlow Serving's REST API. */
export function tfServingRouter(repository: RepositoryView, answer: Answer, metrics: Metrics): Router {
  // Most requests have the path of the one before.
  let route: Route | undefined;
  return (request) => {
    const { method, path, signal } = request;
    if (path !== route?.path) {
      if (!/^\/v1\//i.test(path)) return undefined;
      route = readRoute(path);
    }
    if (route?.method !== method) {
      throw invalid(
        /^\/v1\/models\/?$/.test(path)
          ? `Missing model name in request. Known models: ${quoteAll(repository.list().map((model) => model.name))}.`
          : `Malformed request: ${method} ${quote(path, 200).slice(1, -1)}. Use POST /v1/models/NAME:predict, ` +
              ':classify or :regress, or GET /v1/models/NAME or /v1/models/NAME/metadata.',
      );
    }

    const { ref, action } = route;
    switch (action) {
      case 'predict':
        return answer('REST', 'Predict', ref, request, (lease) => predict(request, lease, metrics));
      case 'classify':
        return answer('REST', 'Classify', ref, request, (lease) =>
          answerExamples(request, lease, 'classify'),
        );
      case 'regress':
        return answer('REST', 'Regress', ref, request, (lease) => answerExamples(request, lease, 'regress'));
      case 'metadata':
        return describeVersion(repository, ref, signal, metadataJson).then(jsonReply);
      default:
        return jsonReply(modelStatus(repository, ref));
    }
  };
}

function readRoute(path: string): Route | undefined {
  const [matched, name = '', version, label, verb, metadata] = ROUTE.exec(path) ?? [];
  if (matched === undefined) return undefined;
  const ref: ModelRef = {
    name: decodeSegment(name),
    version: version === undefined ? undefined : Number(version),
    label: label && decodeSegment(label),
  };
  return {
    path,
    method: verb === undefined ? 'GET' : 'POST',
    ref,
    action: (verb ?? metadata)?.toLowerCase(),
  };
}

async function predict(request: HttpRequest, lease: Lease, metrics: Metrics): Promise<HttpReply> {
  const { servable, signal } = lease;
  const body = readRawBody(request, servable) ?? readJsonBody(request, servable);
  const { signature, groups, format, outputFilter: outputs } = body instanceof Promise ? await body : body;
  const answers: NamedTensors[] = [];
  for (const group of groups) {
    answers.push(
      await runWithBareValues(signature, group, (inputs) =>
        lease.infer({ signature, inputs, outputs, signal, uncounted: answers.length > 0 }),
      ),
    );
  }

  const image = request.headers.accept?.startsWith('image/') ? onlyImage(answers) : undefined;
  if (image !== undefined) return modelReply(servable.version, [image.bytes], image.contentType);

  const { strictJson } = servable.config;
  const { pieces, nonFinite } = worthOffloading(answers)
    ? await offload(writePredictJson, [format, answers, strictJson], request)
    : writePredictJson(format, answers, strictJson);
  if (nonFinite > 0) metrics.series('NonFiniteOutputs', { model: servable.name })(nonFinite);
  return modelReply(servable.version, pieces);
}

export function readJsonBody(
  { body, signal }: HttpRequest,
  servable: Servable,
): PredictBody | Promise<PredictBody> {
  if (body.length < OFFLOAD_BODY_BYTES || takesStrings(servable)) return readPredictBody(body, servable);

  const { name, version, signatures } = servable;
  const { signature, defaults, batch, extraKeys, raggedInstances } = servable.config;
  const config = { signature, defaults, batch, extraKeys, raggedInstances };
  const choices = { name, version, signatures, config };
  return offload(readPredictBody, [body, choices], { signal }).then((read) => {
    // The thread returns a copy of the signature, but caches are keyed by the servable's own object.
    const original = [...signatures.values()]
      .flatMap((each) => (each.raw ? [each, each.raw] : [each]))
      .find((each) => each.name === read.signature.name && !each.raw === !read.signature.raw);
    return { ...read, signature: original ?? read.signature };
  });
}

async function answerExamples({ body }: HttpRequest, lease: Lease, method: Method): Promise<HttpReply> {
  const { servable } = lease;
  const call = readExamplesBody(body, servable, method);
  const writer = new JsonWriter(servable.config).raw('{"results":');
  if (method === 'regress') writer.flat(await regress(lease, call));
  else writeClassification(writer, await classify(lease, call), call.examples.length);
  return modelReply(servable.version, writer.raw('}').take());
}

function readExamplesBody(body: Buffer, servable: Servable, method: Method): ExampleCall {
  // Features are typed by the signature, which may be named after them.
  const readers: { context?: JsonReader; examples?: JsonReader } = {};
  let signatureName: string | undefined;
  readBody(body, '{"examples": [{"feature": value}]}', (key, reader) => {
    if (key === 'context' || key === 'examples') readers[key] = new JsonReader(body, reader.position);
    if (key === 'signature_name') signatureName = readSignatureName(reader);
    else reader.jumpValue();
  });

  const signature = exampleSignature(servable, method, signatureName);
  const context = readers.context && readFeatures(readers.context, signature.features);
  const list = readers.examples;
  if (list?.peek() !== OPEN_LIST)
    throw invalid(`${method} takes {"examples": [{"feature": value}]}, and "examples" is no list.`);
  const examples: Uint8Array[] = [];
  list.eachItem((index) => {
    try {
      examples.push(encodeExample(new Map([...(context ?? []), ...readFeatures(list, signature.features)])));
    } catch (error) {
      throw inItem('examples', index, error);
    }
  });
  return { signature, examples };
}

function writeClassification(
  writer: JsonWriter,
  { classCount, labels, scores }: Classification,
  rows: number,
): void {
  writer.raw('[');
  for (let row = 0; row < rows; row++) {
    writer.raw(row > 0 ? ',[' : '[');
    for (let column = 0; column < classCount; column++) {
      const index = row * classCount + column;
      writer.raw(column > 0 ? ',[' : '[');
      if (labels) writer.element(labels, index).raw(',');
      else writer.raw('"",');
      if (scores) writer.element(scores, index).raw(']');
      else writer.raw('0.0]');
    }
    writer.raw(']');
  }
  writer.raw(']');
}
