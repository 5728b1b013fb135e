import { ResponseType, type RestApi } from 'aws-cdk-lib/aws-apigateway';
import type { AuthMode } from '../../contracts/aws/stack-outputs.ts';
import {
  API_GATEWAY_SOURCE,
  CORS_REPLY_HEADERS,
  ERROR_SOURCE_HEADER,
  REQUEST_ID_HEADER,
} from '../../contracts/http/headers.ts';
import type { Settings } from '../settings.ts';

const HOW_TO_AUTHENTICATE: Readonly<Record<AuthMode, string>> = {
  iam: 'This API takes requests signed with AWS credentials. Use the client, or tensorlane proxy.',
  token:
    "This API takes the header Authorization: Bearer TOKEN. The stack's outputs name the token's secret.",
  cognito: 'This API takes the header Authorization: Bearer TOKEN, with an ID token of its Cognito pool.',
};

const WHY_NO_ANSWER =
  "The usual cause is that the account's Lambda concurrency is used up. Try again, and see: tensorlane status";
const WHY_MISSIGNED =
  'Some versions of curl sign a path with a colon wrongly. Use /v2/models/NAME/infer, or tensorlane proxy.';

interface ErrorReply {
  /** @default API Gateway's own message */
  readonly error?: string;
  readonly hint?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

/**
 * Makes API Gateway's own errors look like ours, with the headers that a page needs in order to read them.
 * It does not let its 413 be changed.
 */
export function addErrorReplies(api: RestApi, { auth, corsOrigins, maxRequestsPerSecond }: Settings): void {
  const add = (id: string, type: ResponseType, { error, hint, headers }: ErrorReply = {}): void => {
    const message = error === undefined ? '$context.error.messageString' : JSON.stringify(error);
    const more = hint === undefined ? '' : `,"hint":${JSON.stringify(hint)}`;
    api.addGatewayResponse(id, {
      type,
      responseHeaders: {
        [REQUEST_ID_HEADER]: 'context.requestId',
        [ERROR_SOURCE_HEADER]: `'${API_GATEWAY_SOURCE}'`,
        ...corsHeaders(corsOrigins),
        ...headers,
      },
      templates: { 'application/json': `{"error":${message}${more}}` },
    });
  };
  add('ClientError', ResponseType.DEFAULT_4XX);
  add('ServerError', ResponseType.DEFAULT_5XX, { hint: WHY_NO_ANSWER });
  add('NoCredentials', ResponseType.MISSING_AUTHENTICATION_TOKEN, { error: HOW_TO_AUTHENTICATE[auth] });
  add('Unauthorized', ResponseType.UNAUTHORIZED, { error: HOW_TO_AUTHENTICATE[auth] });
  add('BadSignature', ResponseType.INVALID_SIGNATURE, { hint: WHY_MISSIGNED });
  add('Throttled', ResponseType.THROTTLED, {
    error: `This API takes ${maxRequestsPerSecond} requests a second. Try again, or raise maxRequestsPerSecond.`,
    headers: { 'Retry-After': "'1'" },
  });
}

function corsHeaders(origins: readonly string[]): Record<string, string> {
  if (origins.length === 0) return {};
  return {
    // API Gateway cannot choose among origins. These replies hold nothing private, and no cookie is involved.
    'Access-Control-Allow-Origin': `'${origins.length === 1 ? origins[0] : '*'}'`,
    'Access-Control-Expose-Headers': `'${CORS_REPLY_HEADERS.join(',')}'`,
  };
}
