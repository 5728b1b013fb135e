import { GetSecretValueCommand, SecretsManagerClient } from '@aws-sdk/client-secrets-manager';
import type { APIGatewayAuthorizerResult, APIGatewayTokenAuthorizerEvent } from 'aws-lambda';
import { authorize } from './authorize.ts';

/** Wrong tokens are not cached by API Gateway, and must not each cost a call to Secrets Manager. */
const TOKEN_CACHE_MS = 60_000;

const secrets = new SecretsManagerClient();
let cached: { readonly token: string; readonly until: number } | undefined;

export async function handler(event: APIGatewayTokenAuthorizerEvent): Promise<APIGatewayAuthorizerResult> {
  if (cached === undefined || Date.now() > cached.until) {
    const SecretId = process.env.TENSORLANE_TOKEN_SECRET;
    const secret = await secrets.send(new GetSecretValueCommand({ SecretId }));
    cached = { token: secret.SecretString?.trim() ?? '', until: Date.now() + TOKEN_CACHE_MS };
  }
  return authorize(event, cached.token);
}
