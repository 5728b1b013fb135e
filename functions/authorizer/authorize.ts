import { createHash, timingSafeEqual } from 'node:crypto';
import type { APIGatewayAuthorizerResult, APIGatewayTokenAuthorizerEvent } from 'aws-lambda';

/** API Gateway caches the answer for each token and applies it to every route, so it covers the whole stage. */
export function authorize(
  { authorizationToken, methodArn }: APIGatewayTokenAuthorizerEvent,
  token: string,
): APIGatewayAuthorizerResult {
  const presented = /^Bearer +(\S+) *$/i.exec(authorizationToken)?.[1];
  // This exact message is what makes API Gateway answer 401.
  if (!presented || !timingSafeEqual(digest(presented), digest(token))) throw new Error('Unauthorized');
  const [api, stage] = methodArn.split('/');
  return {
    principalId: 'bearer-token',
    policyDocument: {
      Version: '2012-10-17',
      Statement: [{ Effect: 'Allow', Action: 'execute-api:Invoke', Resource: `${api}/${stage}/*` }],
    },
  };
}

function digest(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}
