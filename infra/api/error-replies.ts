import { ResponseType, type RestApi } from 'aws-cdk-lib/aws-apigateway';
import { CORS_REPLY_HEADERS, REQUEST_ID_HEADER } from '../../contracts/headers.ts';
import type { AuthMode } from '../../contracts/stack-outputs.ts';
import type { Settings } from '../settings.ts';

const HOW_TO_AUTHENTICATE: Readonly<Record<AuthMode, string>> = {
  iam: 'This API takes requests signed with AWS credentials. Use the client, or tensorlane proxy.',
  token:
    "This API takes the header Authorization: Bearer TOKEN. The stack's outputs name the token's secret.",
  cognito: 'This API takes the header Authorization: Bearer TOKEN, with an ID token of its Cognito pool.',
};

/** Makes API Gateway's own errors look like ours, with the headers that a page needs in order to read them. */
export function addErrorReplies(api: RestApi, { auth, corsOrigins, maxRequestsPerSecond }: Settings): void {
  const add = (
    id: string,
    type: ResponseType,
    error?: string,
    headers: Record<string, string> = {},
  ): void => {
    const message = error === undefined ? '$context.error.messageString' : JSON.stringify(error);
    api.addGatewayResponse(id, {
      type,
      responseHeaders: { [REQUEST_ID_HEADER]: 'context.requestId', ...corsHeaders(corsOrigins), ...headers },
      templates: { 'application/json': `{"error":${message}}` },
    });
  };
  add('ClientError', ResponseType.DEFAULT_4XX);
  add('ServerError', ResponseType.DEFAULT_5XX);
  add('NoCredentials', ResponseType.MISSING_AUTHENTICATION_TOKEN, HOW_TO_AUTHENTICATE[auth]);
  add('Unauthorized', ResponseType.UNAUTHORIZED, HOW_TO_AUTHENTICATE[auth]);
  add(
    'TooLarge',
    ResponseType.REQUEST_TOO_LARGE,
    'The body is too large. Upload it through POST /v1/requests, or use the client or tensorlane proxy.',
  );
  add(
    'Throttled',
    ResponseType.THROTTLED,
    `This API takes ${maxRequestsPerSecond} requests a second. Try again, or raise maxRequestsPerSecond.`,
    { 'Retry-After': "'1'" },
  );
}

function corsHeaders(origins: readonly string[]): Record<string, string> {
  if (origins.length === 0) return {};
  return {
    // API Gateway cannot choose among origins. These replies hold nothing private, and no cookie is involved.
    'Access-Control-Allow-Origin': `'${origins.length === 1 ? origins[0] : '*'}'`,
    'Access-Control-Expose-Headers': `'${CORS_REPLY_HEADERS.join(',')}'`,
  };
}
