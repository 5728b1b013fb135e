/** OpenAI's API, as workers, the gateway, the proxy and the client all speak it: its paths and errors. */
import { httpStatusOf, messageOf, quote, TensorlaneError } from '../errors.ts';
import { SDK_HEADER } from './headers.ts';
import { decodeSegment } from './target.ts';

/** The routes that run a model. OpenAI has none for reranking, so that one is Cohere's and Jina's. */
export const OPENAI_PATHS = {
  chat: '/v1/chat/completions',
  completions: '/v1/completions',
  embeddings: '/v1/embeddings',
  rerank: '/v1/rerank',
  transcriptions: '/v1/audio/transcriptions',
} as const;

export type OpenAiRoute = keyof typeof OPENAI_PATHS;

export const MODELS_PATH = '/v1/models';

const ROUTES = new Map(Object.entries(OPENAI_PATHS).map(([route, path]) => [path as string, route]));

export function openAiRouteAt(path: string): OpenAiRoute | undefined {
  return ROUTES.get(path) as OpenAiRoute | undefined;
}

interface RequestHead {
  readonly method?: string;
  /** Without the query. */
  readonly path: string;
  readonly headers: Readonly<Record<string, unknown>>;
}

/**
 * Whether a request is for OpenAI's API, and so gets its errors. `GET /v1/models/NAME` is also TensorFlow Serving's
 * route, whose clients refuse an answer with further fields. So that one is OpenAI's only for OpenAI's SDKs.
 */
export function isOpenAiRequest({ method, path, headers }: RequestHead): boolean {
  return headers[SDK_HEADER] !== undefined || ROUTES.has(path) || (path === MODELS_PATH && method === 'GET');
}

export type OpenAiTarget =
  | { readonly kind: 'run'; readonly route: OpenAiRoute }
  | { readonly kind: 'list' }
  | { readonly kind: 'describe'; readonly model: string };

/** What a request for OpenAI's API asks for. */
export function openAiTargetOf({ method, path }: RequestHead): OpenAiTarget {
  const target = targetAt(path);
  const allowed = target.kind === 'run' ? 'POST' : 'GET';
  if (method === allowed) return target;
  throw new TensorlaneError('wrong-method', `${quote(path)} takes ${allowed}, not ${method}.`);
}

function targetAt(path: string): OpenAiTarget {
  const route = openAiRouteAt(path);
  if (route !== undefined) return { kind: 'run', route };
  if (path === MODELS_PATH) return { kind: 'list' };
  if (path.startsWith(`${MODELS_PATH}/`))
    return { kind: 'describe', model: decodeSegment(path.slice(MODELS_PATH.length + 1)) };
  const remedy = path.startsWith('/v1/')
    ? `Of OpenAI's API, this server has ${[MODELS_PATH, ...ROUTES.keys()].join(', ')}.`
    : 'End the base URL with /v1.';
  throw new OpenAiRefusal('unknown_url', null, `There is no route ${quote(path, 200)}. ${remedy}`);
}

type RefusalCode =
  | 'invalid_json'
  | 'invalid_value'
  | 'missing_required_parameter'
  | 'unknown_parameter'
  | 'unsupported_parameter'
  | 'model_not_supported'
  | 'unknown_url';

/** A request that is the caller's to change, with the two fields by which a program tells what to change. */
export class OpenAiRefusal extends TensorlaneError {
  constructor(
    readonly code: RefusalCode,
    readonly param: string | null,
    message: string,
  ) {
    super(code === 'unknown_url' ? 'not-found' : 'invalid', message);
  }
}

export interface OpenAiError {
  readonly error: {
    readonly message: string;
    readonly type: string;
    readonly param: string | null;
    readonly code: string | null;
  };
}

/** By status, OpenAI's type and code. Any other is an `invalid_request_error` or a `server_error`, with no code. */
const ERROR_NAMES: Readonly<Record<number, readonly [type: string, code: string]>> = {
  401: ['authentication_error', 'invalid_api_key'],
  403: ['permission_error', 'permission_denied'],
  404: ['invalid_request_error', 'model_not_found'],
  413: ['invalid_request_error', 'request_too_large'],
  429: ['rate_limit_error', 'rate_limit_exceeded'],
  503: ['server_error', 'service_unavailable'],
  504: ['server_error', 'timeout'],
};

function errorBody(status: number, message: string): OpenAiError {
  const [type = status < 500 ? 'invalid_request_error' : 'server_error', code = null] =
    ERROR_NAMES[status] ?? [];
  return { error: { message, type, param: status === 404 ? 'model' : null, code } };
}

/** One of our errors, as OpenAI's SDKs read it. A refusal gives its own `code` and `param`, as a generator's does. */
export function openAiErrorOf(error: unknown): OpenAiError {
  const body = errorBody(httpStatusOf(error), messageOf(error));
  if (!(error instanceof TensorlaneError && 'param' in error)) return body;
  const { param, code } = error as OpenAiRefusal;
  return { error: { ...body.error, param, code } };
}

/** The body of a failed reply in OpenAI's form, whether it is that already, our `{"error": ...}`, or any text. */
export function restateForOpenAi(status: number, body: string): string {
  try {
    const { error, hint, message = body } = JSON.parse(body);
    if (typeof error?.message === 'string') return body;
    return JSON.stringify(errorBody(status, hint ? `${error} (${hint})` : String(error ?? message)));
  } catch {
    return JSON.stringify(errorBody(status, body));
  }
}

/** One server-sent event. */
export function eventOf(data: object): string {
  return `data: ${JSON.stringify(data)}\n\n`;
}

/** The data of the event that ends a whole stream. */
export const END_OF_STREAM = '[DONE]';
