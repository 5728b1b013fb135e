import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, credentials } from '@grpc/grpc-js';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { parseProtos } from '../../../../gpu-worker/transport/grpc/service.ts';
import { startAws } from '../../../support/aws.ts';
import { fixtures } from '../../../support/python.ts';
import { serve } from '../../../support/tensorlane.ts';

const folder = fixtures('face-models');
const file = (name) => readFileSync(join(folder, name));
const floats = (bytes) => new Float32Array(new Uint8Array(bytes).buffer);

function expectClose(actual, model) {
  const expected = floats(file(`${model}.output`));
  expect(actual.length).toBe(expected.length);
  expect(expected.findIndex((value, index) => !(Math.abs(value - actual[index]) < 1e-4))).toBe(-1);
}

describe("a Triton repository on S3 gives Python TensorFlow's answers", () => {
  const server = {};
  beforeAll(async () => {
    const aws = await startAws();
    await aws.upload(join(folder, 'repository'), 'triton');
    const location = `s3://${new URL(aws.endpoint).host}/${aws.wiring.bucket}/triton`;
    Object.assign(server, await serve([`--model-repository=${location}`], { env: aws.env }));
  }, 300_000);

  test.each(['face-emotion', 'face-emotion-h5'])('%s', async (model) => {
    const data = [...floats(file('face-emotion.input'))];
    const inputs = [{ name: 'emotion-input_input', datatype: 'FP32', shape: [3, 48, 48, 1], data }];
    const { json } = await server.call(`/v2/models/${model}/infer`, { inputs });
    expect(json).toMatchObject({ outputs: [{ name: 'emotion-output', shape: [3, 7] }] });
    expectClose(json.outputs[0].data, 'face-emotion');
  });

  const pixels = file('face-bokeh.input');
  const image = { name: 'ImageTensor', datatype: 'UINT8', shape: [1, 513, 513, 3] };

  test.each([true, false])('the 22 MB segmentation, with binary_data_output %s', async (binary) => {
    const inputs = [{ ...image, parameters: { binary_data_size: pixels.length } }];
    const json = Buffer.from(JSON.stringify({ inputs, parameters: { binary_data_output: binary } }));
    const response = await fetch(`${server.url}/v2/models/face-bokeh/infer`, {
      method: 'POST',
      headers: { 'inference-header-content-length': json.length },
      body: Buffer.concat([json, pixels]),
    });
    const body = Buffer.from(await response.arrayBuffer());
    const jsonBytes = Number(response.headers.get('inference-header-content-length') ?? body.length);
    const [output] = JSON.parse(body.subarray(0, jsonBytes)).outputs;
    expect(output.shape).toEqual([1, 513, 513, 21]);
    expectClose(binary ? floats(body.subarray(jsonBytes)) : output.data, 'face-bokeh');
  });

  test('the 22 MB segmentation, by gRPC', async () => {
    const protos = ['config/triton/model-config', 'protocols/open-inference/inference'];
    const schema = parseProtos(
      ...protos.map((name) => readFileSync(packagePath(`gpu-worker/${name}.proto`), 'utf8')),
    );
    const options = { 'grpc.max_receive_message_length': -1, 'grpc.enable_http_proxy': 0 };
    const client = new Client(server.grpcAddress, credentials.createInsecure(), options);
    const reply = await new Promise((resolve, reject) => {
      client.makeUnaryRequest(
        '/inference.GRPCInferenceService/ModelInfer',
        (request) => Buffer.from(schema.lookupType('ModelInferRequest').encode(request).finish()),
        (bytes) => schema.lookupType('ModelInferResponse').decode(bytes),
        { model_name: 'face-bokeh', inputs: [image], raw_input_contents: [pixels] },
        (error, answer) => (error ? reject(error) : resolve(answer)),
      );
    }).finally(() => client.close());
    expectClose(floats(reply.raw_output_contents[0]), 'face-bokeh');
  });
});
