import { beforeEach, expect, test } from '@jest/globals';
import { findDeployment } from '../../cli/deployment.ts';
import { STACK_OUTPUTS } from '../../contracts/aws/stack-outputs.ts';
import { startMock } from '../support/gateway.ts';
import { scratchFolder } from '../support/tensorlane.ts';

const api = await startMock(() => '{}');

const STACKS = {
  Tensorlane: { auth: 'iam' },
  WithToken: { auth: 'token', tokenSecret: 'the-secret' },
  WithCognito: { auth: 'cognito' },
};

/** CloudFormation and Secrets Manager, as far as finding a deployment goes. */
const aws = await startMock(({ headers, body }, response) => {
  if (headers['x-amz-target'])
    return JSON.stringify({ SecretString: `text of ${JSON.parse(body).SecretId}` });
  const name = new URLSearchParams(body.toString()).get('StackName');
  if (!(name in STACKS)) {
    response.statusCode = 400;
    return `<ErrorResponse><Error><Code>ValidationError</Code><Message>Stack with id ${name} does not exist</Message></Error></ErrorResponse>`;
  }
  const outputs = Object.entries({
    url: api.url,
    bucket: 'its-bucket',
    resources: '{}',
    ...STACKS[name],
  }).map(
    ([key, value]) =>
      `<member><OutputKey>${STACK_OUTPUTS[key]}</OutputKey><OutputValue>${value}</OutputValue></member>`,
  );
  return `<DescribeStacksResponse><DescribeStacksResult><Stacks><member><Outputs>${outputs.join('')}</Outputs></member></Stacks></DescribeStacksResult></DescribeStacksResponse>`;
});

beforeEach(() => {
  const unset = { TENSORLANE_URL: '', TENSORLANE_STACK: '', TENSORLANE_TOKEN: '' };
  Object.assign(process.env, { ...unset, AWS_ENDPOINT_URL: aws.url, XDG_STATE_HOME: scratchFolder() });
});

async function authorizationSent(options) {
  await (await findDeployment(options)).fetch('/v2');
  return api.requests.at(-1).headers.authorization;
}

test('with no flag and no dev, the default stack is found, and requests are signed for its region', async () => {
  expect((await findDeployment({})).bucket().name).toBe('its-bucket');
  expect(await authorizationSent({ region: 'eu-west-1' })).toMatch(
    /Credential=test\/\d+\/eu-west-1\/execute-api\//,
  );
});

test("a stack's bearer token is read from its secret", async () => {
  expect(await authorizationSent({ stack: 'WithToken' })).toBe('Bearer text of the-secret');
});

test('a Cognito stack asks for a token, and sends the one that it is given', async () => {
  await expect(authorizationSent({ stack: 'WithCognito' })).rejects.toThrow('Set TENSORLANE_TOKEN');
  process.env.TENSORLANE_TOKEN = 'mine';
  expect(await authorizationSent({ stack: 'WithCognito' })).toBe('Bearer mine');
});

test('a flag goes over the environment, and a plain http URL is never signed', async () => {
  process.env.TENSORLANE_STACK = 'WithToken';
  expect(await authorizationSent({ url: `${api.url}/` })).toBeUndefined();
});

test('what cannot be found is named, with the remedy', async () => {
  await expect(findDeployment({ stack: 'Absent' })).rejects.toThrow(/"Absent".*does not exist.*--stack/);
  await expect(findDeployment({ url: 'localhost:8080' })).rejects.toThrow('must begin with https://');
  expect((await findDeployment({ url: api.url })).bucket).toThrow('Give --stack');
});
