import { AwsV4Signer } from 'aws4fetch';
import { isEventStream, REQUEST_ID_HEADER } from '../contracts/http/headers.ts';

export interface AwsCredentials {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly sessionToken?: string;
}

/** A function is asked before each request, so that what it gives may be renewed. */
export type Renewable<T> = T | (() => T | Promise<T>);

export interface ConnectionOptions {
  /** Of a deployment, `tensorlane dev` or `tensorlane serve`. */
  readonly url: string;
  /** A bearer token, or a Cognito user's ID token. */
  readonly token?: Renewable<string>;
  /** For IAM auth. Any credential provider of the AWS SDK fits. */
  readonly credentials?: Renewable<AwsCredentials>;
  /** The deployment's region, for IAM auth. @default the one in `url` */
  readonly region?: string;
  /** Sent with every request. */
  readonly headers?: Readonly<Record<string, string>>;
  /** @default the global `fetch` */
  readonly fetch?: typeof fetch;
}

export interface RequestOptions {
  /** @default POST with a body, and otherwise GET */
  readonly method?: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | Uint8Array;
  readonly signal?: AbortSignal;
  readonly redirect?: 'follow' | 'manual';
}

/**
 * Sends single requests, with credentials. A reply is read whole, so one that is cut short counts as none. An event
 * stream is returned as soon as it begins, and its reader ends it by cancelling the body.
 */
export class Connection {
  /** Without a final slash. */
  readonly url: string;
  private readonly options: ConnectionOptions;
  private readonly region?: string;

  constructor(options: ConnectionOptions) {
    if (!/^https?:\/\/[^/]/.test(options.url)) {
      throw new TypeError(`url is ${JSON.stringify(options.url)}, but must begin with https:// or http://.`);
    }
    this.url = options.url.replace(/\/+$/, '');
    this.options = options;
    this.region = options.region ?? regionOf(this.url);
    if (options.credentials !== undefined && this.region === undefined) {
      throw new TypeError(`${this.url} names no region, which signing needs. Give the region option.`);
    }
  }

  /** `path` begins with a slash. */
  async fetch(path: string, { body, signal, redirect, ...request }: RequestOptions = {}): Promise<Response> {
    if (!path.startsWith('/'))
      throw new TypeError(`path is ${JSON.stringify(path)}, but must begin with a slash.`);
    const { token, credentials } = this.options;
    const url = this.url + path;
    const method = request.method ?? (body === undefined ? 'GET' : 'POST');
    const headers = new Headers({ ...this.options.headers, ...request.headers });
    const init = { method, headers, body: body as BodyInit | undefined };
    if (token !== undefined) headers.set('authorization', `Bearer ${await current(token)}`);
    else if (credentials !== undefined) {
      const scope = { url, service: 'execute-api', region: this.region };
      const signer = new AwsV4Signer({ ...(await current(credentials)), ...init, ...scope });
      init.headers = (await signer.sign()).headers;
    }
    return this.fetchUnsigned(url, { ...init, signal, redirect });
  }

  /** For a presigned URL, which must not get our credentials. */
  async fetchUnsigned(url: string, init: RequestInit): Promise<Response> {
    const send = this.options.fetch ?? fetch;
    try {
      const response = await send(url, init);
      if (isEventStream(response.headers.get('content-type'))) return response;
      const body = await response.blob();
      return new Response(body.size === 0 ? null : body, response);
    } catch (error) {
      init.signal?.throwIfAborted();
      const { cause, message } = error as Error & { cause?: Error & { code?: string } };
      const reason = cause?.message || cause?.code || message;
      throw new ConnectionError(`Cannot reach ${new URL(url).origin}: ${reason}`, { cause: error });
    }
  }
}

/** No whole reply came. In a browser, an origin that the deployment does not allow looks the same. */
export class ConnectionError extends Error {
  override readonly name = 'ConnectionError';
}

export function regionOf(url: string): string | undefined {
  return /^https:\/\/[^./]+\.execute-api\.([^./]+)\.amazonaws\.com/.exec(url)?.[1];
}

async function current<T extends object | string>(value: Renewable<T>): Promise<T> {
  return typeof value === 'function' ? value() : value;
}

/** The server's refusal, in its own words. */
export class RequestError extends Error {
  override readonly name = 'RequestError';
  /** The HTTP status. It is 200 if a stream failed after it had begun. */
  readonly status: number;
  /** Finds the request in `tensorlane logs`. */
  readonly requestId?: string;
  /** On OpenAI's routes, such as `context_length_exceeded` or `model_not_found`. */
  readonly code?: string;

  constructor(message: string, status: number, requestId?: string, code?: string) {
    super(message);
    this.status = status;
    this.requestId = requestId;
    this.code = code;
  }
}

/** Returns a successful response, and throws a `RequestError` for any other. */
export async function requireSuccess(response: Response): Promise<Response> {
  if (response.ok) return response;
  const { status, headers } = response;
  const { message, code } = explanation(await response.text());
  const requestId = headers.get(REQUEST_ID_HEADER) ?? undefined;
  throw new RequestError(message || `The server answered ${status}.`, status, requestId, code);
}

/**
 * Tensorlane writes `error` and at times a `hint`, or on OpenAI's routes an object in `error`. API Gateway writes
 * `message` or `Message`, and S3 XML.
 */
function explanation(body: string): { message: string; code?: string } {
  try {
    const { error, message, Message, hint } = JSON.parse(body);
    const text = String(error?.message ?? error ?? message ?? Message ?? body.slice(0, 500));
    return { message: typeof hint === 'string' ? `${text} (${hint})` : text, code: error?.code ?? undefined };
  } catch {
    return { message: /<Message>([^<]*)/.exec(body)?.[1] ?? body.slice(0, 500) };
  }
}
