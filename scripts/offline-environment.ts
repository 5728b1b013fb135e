/** Keeps tests and scripts away from any real AWS account, metadata service or telemetry endpoint. */
export const offlineEnvironment: Readonly<Record<string, string>> = {
  AWS_ACCESS_KEY_ID: 'test',
  AWS_SECRET_ACCESS_KEY: 'test',
  AWS_REGION: 'us-east-1',
  AWS_DEFAULT_REGION: 'us-east-1',
  AWS_EC2_METADATA_DISABLED: 'true',
  CDK_NOTICES: 'false',
  ORT_DISABLE_TELEMETRY: '1',
  CDK_DISABLE_CLI_TELEMETRY: 'true',
};
