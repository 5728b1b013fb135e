import type { Readable } from 'node:stream';
import { TensorlaneError } from '../../contracts/errors.ts';
import { REQUESTS_PATH } from '../../contracts/http/gateway-api.ts';
import { REQUEST_ID_HEADER } from '../../contracts/http/headers.ts';
import { GATEWAY_LIMITS } from '../../contracts/limits.ts';
import type { GatewayRequest } from './route.ts';

/** As much of a REST API's proxy event as the gateway reads. */
export interface GatewayEvent {
  readonly httpMethod: string;
  readonly path: string;
  headers: Record<string, string> | null;
  readonly multiValueQueryStringParameters?: Readonly<Record<string, readonly string[]>> | null;
  readonly body?: string | null;
  readonly isBase64Encoded?: boolean;
  readonly requestContext?: {
    readonly requestId?: string;
    readonly stage?: string;
    /** With the stage, unless the caller came through a custom domain. */
    readonly path?: string;
    readonly identity?: { readonly userArn?: string | null };
    readonly authorizer?: object | null;
  };
  /** Only `dev` gives this. A Lambda function is not told that its caller has left. */
  readonly signal?: AbortSignal;
}

export interface GatewayResult {
  readonly statusCode: number;
  readonly headers: Record<string, string>;
  body: string | Buffer | Readable;
}

export function requestOf(event: GatewayEvent): GatewayRequest {
  const body = Buffer.from(event.body ?? '', event.isBase64Encoded ? 'base64' : 'utf8');
  if (body.length > GATEWAY_LIMITS.requestBytes) throw bodyTooLarge();

  const headers = event.headers ?? {};
  // API Gateway may inflate a body and leave its header in place.
  if (isInflated(headers['content-encoding']?.toLowerCase(), body)) delete headers['content-encoding'];

  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(event.multiValueQueryStringParameters ?? {})) {
    for (const value of values) query.append(name, value);
  }
  const { stage, path: calledPath } = event.requestContext ?? {};
  const stagePart = stage !== undefined && calledPath !== event.path ? `/${stage}` : '';
  return {
    id: headers[REQUEST_ID_HEADER] ?? '',
    method: event.httpMethod,
    // Never decoded or normalized: API Gateway chose whom to admit by the path as it stands.
    path: (event.path ?? '/').replace(/[^!-~]+/g, (text) =>
      Buffer.from(text).toString('hex').replace(/../g, '%$&'),
    ),
    query,
    headers,
    body,
    baseUrl: `${headers['x-forwarded-proto'] ?? 'https'}://${headers.host}${stagePart}`,
    signal: event.signal,
  };
}

export function hasIdentity({ requestContext }: GatewayEvent): boolean {
  return Boolean(requestContext?.identity?.userArn || requestContext?.authorizer);
}

export function bodyTooLarge(): TensorlaneError {
  return new TensorlaneError(
    'too-large',
    `The gateway takes bodies of up to ${GATEWAY_LIMITS.requestBytes} bytes, and API Gateway inflates compressed ones ` +
      `first. Upload larger ones through POST ${REQUESTS_PATH}, as the client and "tensorlane proxy" do for you, ` +
      'or send image bytes or binary tensors.',
  );
}

function isInflated(encoding: string | undefined, body: Buffer): boolean {
  const start = body.length < 2 ? 0 : body.readUInt16BE();
  if (encoding === 'gzip') return start !== 0x1f8b;
  return encoding === 'deflate' && ((start & 0x0f00) !== 0x0800 || start % 31 !== 0);
}
