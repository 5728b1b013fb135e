/** SageMaker Runtime's API, as workers, the gateway and the proxy all speak it: its paths, headers, names and errors. */
import { invalid, quote, quoteAll, TensorlaneError } from '../errors.ts';
import { decodeSegment } from './target.ts';

export const SAGEMAKER_HEADER_PREFIX = 'x-amzn-sagemaker-';
export const CUSTOM_ATTRIBUTES_HEADER = `${SAGEMAKER_HEADER_PREFIX}custom-attributes`;
/** An AWS SDK chooses its exception by this header. */
export const ERROR_TYPE_HEADER = 'x-amzn-errortype';

/** The query parameter in which the gateway tells a worker which model it has found an endpoint to mean. */
export const MODEL_PARAMETER = 'model';

const PATH = /^\/endpoints\/([^/?#]+)\/([^/?#]+)$/;

type RequestHeaders = Readonly<Record<string, string | string[] | undefined>>;

export interface EndpointPath {
  readonly endpoint: string;
  /** Such as `invocations` or `async-invocations`. */
  readonly operation: string;
}

export function isEndpointPath(path: string): boolean {
  return path.startsWith('/endpoints/');
}

export function parseEndpointPath(path: string): EndpointPath {
  const [, endpoint, operation] = PATH.exec(path) ?? [];
  if (endpoint !== undefined && (operation === 'invocations' || operation === 'async-invocations'))
    return { endpoint: decodeSegment(endpoint), operation };
  throw invalid(
    `There is no route ${quote(path, 200)}. SageMaker's callers have POST /endpoints/NAME/invocations and /async-invocations.`,
  );
}

/** One of SageMaker's headers, by the end of its name. */
export function sageMakerHeader(headers: RequestHeaders, name: string): string | undefined {
  return headers[SAGEMAKER_HEADER_PREFIX + name]?.toString() || undefined;
}

/** The name that a request gives its model. On an endpoint with several models, a header holds it. */
export function nameCalled(endpoint: string, headers: RequestHeaders): string {
  const archive = sageMakerHeader(headers, 'target-model')?.replace(/\.tar\.gz$/, '');
  return archive ?? sageMakerHeader(headers, 'inference-component') ?? endpoint;
}

/**
 * The model that a name stands for. SageMaker's names hold only letters, digits and hyphens, so where no model has the
 * exact name, a hyphen stands for any other characters and case is ignored.
 */
export function findEndpoint(name: string, models: readonly string[]): string | undefined {
  if (models.includes(name)) return name;
  const wanted = foldName(name);
  const [found, ...others] = wanted === '' ? [] : models.filter((model) => foldName(model) === wanted);
  if (found === undefined || others.length === 0) return found;
  throw invalid(
    `Endpoint ${quote(name)} could be any of the models ${quoteAll([found, ...others])}. Give the exact name of one.`,
  );
}

function foldName(name: string): string {
  return (name.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? []).join('-');
}

export function unknownEndpoint(name: string, models: readonly string[]): TensorlaneError {
  return new TensorlaneError(
    'not-found',
    `Endpoint ${quote(name)} not found. Known models: ${quoteAll(models)}.`,
  );
}

export interface SageMakerError {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
}

/** By our own status, SageMaker's status and code. Any other is a `ValidationError` or an `InternalFailure`. */
const ERROR_CODES: Readonly<Record<number, readonly [status: number, code: string]>> = {
  401: [403, 'AccessDeniedException'],
  403: [403, 'AccessDeniedException'],
  429: [429, 'ThrottlingException'],
  502: [503, 'ServiceUnavailable'],
  503: [503, 'ServiceUnavailable'],
};

/**
 * One of our errors, as an AWS SDK reads it. `ofModel` says that the model had the request, which on SageMaker makes any
 * failure a `ModelError`. The body keeps our own `error` field too.
 */
export function sageMakerError(original: number, error: string, ofModel = false): SageMakerError {
  const known = ERROR_CODES[original];
  const reply = (status: number, code: string, fields: object): SageMakerError => ({
    status,
    headers: { 'content-type': 'application/json', [ERROR_TYPE_HEADER]: code },
    body: JSON.stringify({ ...fields, error }),
  });
  if (known !== undefined) return reply(...known, { Message: error });
  // SageMaker reports a timeout as the model's, which also keeps an SDK from sending the request again.
  if (ofModel || original === 504) {
    const fault = original < 500 ? 'client' : 'server';
    const Message = `Received ${fault} error (${original}) from primary with message "${error}".`;
    return reply(424, 'ModelError', { Message, OriginalStatusCode: original, OriginalMessage: error });
  }
  if (original >= 500) return reply(500, 'InternalFailure', { Message: error });
  return reply(original === 413 ? 413 : 400, 'ValidationError', { Message: error });
}

/** `sageMakerError` for a reply whose body is our `{"error": ...}`, or else any text. */
export function restateError(status: number, body: string): SageMakerError {
  try {
    return sageMakerError(status, String(JSON.parse(body).error ?? body));
  } catch {
    return sageMakerError(status, body);
  }
}
