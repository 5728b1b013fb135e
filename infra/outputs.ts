import { CfnOutput, Stack } from 'aws-cdk-lib';
import type { Construct } from 'constructs';
import { STACK_OUTPUTS, type StackOutputs } from '../contracts/aws/stack-outputs.ts';
import { FLEET_PATH } from '../contracts/http/gateway-api.ts';

export interface Outputs extends StackOutputs {
  readonly loadBalancer?: string;
}

export function addOutputs(scope: Construct, outputs: Outputs): void {
  const { region } = Stack.of(scope);
  const proxied = 'Run "tensorlane proxy", and open http://localhost:8501/docs';
  const values: Partial<Record<keyof typeof STACK_OUTPUTS, string>> = {
    ...outputs,
    docs: outputs.auth === 'iam' ? proxied : `${outputs.url}/docs`,
    curl: curlCommand(outputs, region),
    resources: JSON.stringify(outputs.resources),
  };
  for (const [name, key] of Object.entries(STACK_OUTPUTS)) {
    const value = values[name as keyof typeof values];
    if (value !== undefined) new CfnOutput(scope, key, { key, value });
  }
}

/** Lists the models, which works on an empty bucket and wakes nothing. Its path has no colon, which curl may mis-sign. */
function curlCommand({ url, auth, tokenSecret }: Outputs, region: string): string {
  const target = url + FLEET_PATH;
  if (auth === 'cognito') return `curl -H "Authorization: Bearer $ID_TOKEN" ${target}`;
  if (auth === 'token') {
    const read = `aws secretsmanager get-secret-value --region ${region} --secret-id ${tokenSecret}`;
    return `curl -H "Authorization: Bearer $(${read} --query SecretString --output text)" ${target}`;
  }
  return (
    `(eval "$(aws configure export-credentials --format env)" && curl --aws-sigv4 aws:amz:${region}:execute-api ` +
    `--user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" ` +
    `\${AWS_SESSION_TOKEN:+"-Hx-amz-security-token:$AWS_SESSION_TOKEN"} ${target})`
  );
}
