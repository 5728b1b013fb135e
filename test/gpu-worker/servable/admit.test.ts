import { join } from 'node:path';
import { Client, credentials, status } from '@grpc/grpc-js';
import { afterAll, expect, test } from '@jest/globals';
import protobuf from 'protobufjs';
import { configuredModels } from '../../support/configured-models.ts';
import { fixtures } from '../../support/python.ts';
import { eventually, serve } from '../../support/tensorlane.ts';

const batching = 'batching: { max_queued_calls: 1, max_delay_ms: 60000 }';
const server = await serve([
  configuredModels({ half: [join(fixtures('small-models'), 'half'), batching] }),
  '--drain-seconds=1',
]);
const grpc = new Client(server.grpcAddress, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
afterAll(() => grpc.close());

/** The model's name, and then a field that is no message. */
const garbled = protobuf.Writer.create()
  .uint32(0x0a)
  .bytes(protobuf.Writer.create().uint32(0x0a).string('half').finish())
  .uint32(0x12)
  .bytes([0xff])
  .finish();

const codeOf = (method) =>
  new Promise((resolve) => {
    const path = `/tensorflow.serving.PredictionService/${method}`;
    grpc.makeUnaryRequest(path, Buffer.from, Buffer.from, garbled, (error) => resolve(error?.code));
  });

async function verdicts() {
  const paths = ['/v1/models/half:predict', '/v1/models/half:regress', '/v2/models/half/infer'];
  const replies = await Promise.all(paths.map((path) => server.call(path, { wrong: true })));
  return [...replies.map((reply) => reply.status), await codeOf('Predict'), await codeOf('Classify')];
}

test.each([
  ['Predict', 'PredictRequest'],
  ['Regress', 'RegressionRequest'],
])('bytes that are no message at all are refused by %s as no %s', async (method, name) => {
  const path = `/tensorflow.serving.PredictionService/${method}`;
  const error = await new Promise((resolve) =>
    grpc.makeUnaryRequest(path, Buffer.from, Buffer.from, [0xff], resolve),
  );
  expect(error.details).toContain(`Not a valid ${name} message`);
});

test('a model with a full queue refuses a request before it is read, in every protocol', async () => {
  expect(await verdicts()).toEqual([400, 400, 400, status.INVALID_ARGUMENT, status.INVALID_ARGUMENT]);
  server.call('/v1/models/half:predict', { instances: [1] }).catch(() => {});
  await eventually(async () => (await verdicts())[0] === 429, 10_000);
  expect(await verdicts()).toEqual([429, 429, 429, status.RESOURCE_EXHAUSTED, status.RESOURCE_EXHAUSTED]);
});
