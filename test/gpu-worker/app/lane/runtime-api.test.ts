/** The lane's client of the Runtime API, in this process, between the stand-in for Lambda and the AWS SDK. */
import { InvokeWithResponseStreamCommand, LambdaClient } from '@aws-sdk/client-lambda';
import { afterEach, expect, test } from '@jest/globals';
import { startLocalLambda } from '../../../../cli/local/lambda/local-lambda.ts';
import { localAwsSettings } from '../../../../cli/local/local-resources.ts';
import { nextInvocation } from '../../../../gpu-worker/app/lane/runtime-api.ts';

let lambda;
afterEach(() => lambda.stop());

/** The function's process only prints the address of its Runtime API, so that the test can take its part. */
async function invoke() {
  let resolve;
  const started = new Promise((settle) => {
    resolve = settle;
  });
  lambda = await startLocalLambda({
    functionName: 'f',
    command: ['/bin/sh', '-c', 'echo $AWS_LAMBDA_RUNTIME_API; exec sleep 600'],
    env: () => ({ PATH: process.env.PATH }),
    memoryMb: 128,
    timeoutSeconds: 600,
    environments: 1,
    stdio: ['ignore', 'pipe', 'ignore'],
    onStart: (child) => child.stdout.once('data', (text) => resolve([child, String(text).trim()])),
  });
  const command = new InvokeWithResponseStreamCommand({ FunctionName: 'f', Payload: '{"a":1}' });
  const sending = new LambdaClient(localAwsSettings(lambda.endpoint)).send(command);
  const [child, address] = await started;
  const { payload, response } = await nextInvocation(address);
  await response.write(payload);
  const events = (await sending).EventStream[Symbol.asyncIterator]();
  return { child, response, next: async () => (await events.next()).value };
}

test('bytes reach the caller before the response has ended, and a later failure follows them', async () => {
  const { response, next } = await invoke();
  expect(Buffer.from((await next()).PayloadChunk.Payload).toString()).toBe('{"a":1}');
  await response.end('It broke off.');
  expect((await next()).InvokeComplete).toEqual({
    ErrorCode: 'Lane.Interrupted',
    ErrorDetails: expect.stringContaining('It broke off.'),
  });
});

test('a runtime that ends in the middle of a response fails its invocation', async () => {
  const { child, next } = await invoke();
  await next();
  child.kill('SIGKILL');
  expect((await next()).InvokeComplete.ErrorCode).toBe('Runtime.ExitError');
});
