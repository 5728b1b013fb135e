/** A large output's memory goes back to TensorFlow once it has been sent. These callers would see it reused too soon. */
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { Client, credentials } from '@grpc/grpc-js';
import { afterAll, expect, test } from '@jest/globals';
import protobuf from 'protobufjs';
import { httpRequest } from '../../../cli/bench/connection.ts';
import { configuredModels } from '../../support/configured-models.ts';
import { upTo } from '../../support/jobs.ts';
import { fixtures } from '../../support/python.ts';
import { eventually, serve } from '../../support/tensorlane.ts';

const half = join(fixtures('small-models'), 'half');
const batching = 'batching: { max_batch_size: 8000000, max_delay_ms: 20 }';
const repository = configuredModels({
  half: [half, batching],
  shadowed: [half, `${batching}\nshadow: { version: 2, percent: 100 }`],
});
cpSync(join(fixtures('small-models'), 'busy/1'), join(repository, 'shadowed/2'), { recursive: true });
const server = await serve([repository]);
const grpc = new Client(server.grpcAddress, credentials.createInsecure(), {
  'grpc.max_receive_message_length': -1,
  'grpc.enable_http_proxy': 0,
});
afterAll(() => grpc.close());

const { root } = protobuf.parse(`syntax = "proto3";
  message Input { string name = 1; string datatype = 2; repeated int64 shape = 3; }
  message Request { string model = 1; repeated Input inputs = 5; repeated bytes raw = 7; }`);
const filled = (rows, value) => Buffer.from(new Float32Array(rows).fill(value).buffer);
const inputOf = (rows) => ({ name: 'x', datatype: 'FP32', shape: [rows] });
/** Either protocol's answer ends in its tensor. */
const isRight = (reply, rows, x) => reply.subarray(-rows * 4).equals(filled(rows, x * 0.5 + 2));

function overHttp(model, rows, x) {
  const inputs = [{ ...inputOf(rows), parameters: { binary_data_size: rows * 4 } }];
  const json = Buffer.from(JSON.stringify({ inputs, parameters: { binary_data_output: true } }));
  const headers = { 'inference-header-content-length': json.length, connection: 'close' };
  const socket = connect(Number(new URL(server.url).port), '127.0.0.1');
  socket.write(httpRequest(`/v2/models/${model}/infer`, Buffer.concat([json, filled(rows, x)]), headers));
  return socket;
}

function overGrpc(model, rows, x) {
  const request = root
    .lookupType('Request')
    .encode({ model, inputs: [inputOf(rows)], raw: [filled(rows, x)] });
  const same = (bytes) => bytes;
  return new Promise((resolve, reject) => {
    grpc.makeUnaryRequest(
      '/inference.GRPCInferenceService/ModelInfer',
      same,
      same,
      request.finish(),
      (error, reply) => (error ? reject(error) : resolve(reply)),
    );
  });
}

test('a caller that reads slowly gets its own answer, while others share its batch and follow it', async () => {
  const rows = 3_000_000;
  const slow = overHttp('half', rows, 1000);
  const begun = once(slow, 'readable');
  for (const x of upTo(4)) {
    const replies = await Promise.all([buffer(overHttp('half', rows, x)), overGrpc('half', rows, -x)]);
    expect([isRight(replies[0], rows, x), isRight(replies[1], rows, -x)]).toEqual([true, true]);
    await begun;
  }
  expect(isRight(await buffer(slow), rows, 1000)).toBe(true);
});

test('a shadow is compared with an answer that has long been sent', async () => {
  const rows = 300_000;
  // Both versions turn 4 into 4, and the shadow takes its time.
  expect(isRight(await overGrpc('shadowed', rows, 4), rows, 4)).toBe(true);
  const allAgree = /^tensorlane_version_agreement_ratio_sum\S* 1$/m;
  await eventually(async () => allAgree.test((await server.call('/metrics')).text), 20_000);
});
