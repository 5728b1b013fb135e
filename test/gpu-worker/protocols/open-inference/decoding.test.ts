import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { kindOf } from '../../../../contracts/errors.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import { NO_METRICS } from '../../../../gpu-worker/platform/metrics.ts';
import { readInferBody } from '../../../../gpu-worker/protocols/open-inference/infer-body.ts';
import {
  readEnvelope,
  readInferMessage,
  writeInferMessage,
} from '../../../../gpu-worker/protocols/open-inference/infer-message.ts';
import { inferReply } from '../../../../gpu-worker/protocols/open-inference/infer-reply.ts';
import { parseProtos } from '../../../../gpu-worker/transport/grpc/service.ts';
import { propertyRuns } from '../../../support/property.ts';

const protos = ['config/triton/model-config', 'protocols/open-inference/inference'];
const schema = parseProtos(
  ...protos.map((name) => readFileSync(packagePath(`gpu-worker/${name}.proto`), 'utf8')),
);
const requestType = schema.lookupType('ModelInferRequest');

const littleEndian = (ArrayType) => (values) => Buffer.from(ArrayType.from(values).buffer);
const withLengths = (values) =>
  Buffer.concat(
    values.flatMap((text) => [littleEndian(Uint32Array)([Buffer.byteLength(text)]), Buffer.from(text)]),
  );
const finite = { noNaN: true, noDefaultInfinity: true };

/** Each datatype's values, its bytes, and its list in a gRPC message. */
const TYPES = {
  BOOL: [fc.boolean(), littleEndian(Uint8Array), 'bool'],
  INT8: [fc.integer({ min: -128, max: 127 }), littleEndian(Int8Array), 'int'],
  UINT16: [fc.nat(65_535), littleEndian(Uint16Array), 'uint'],
  INT32: [fc.integer(), littleEndian(Int32Array), 'int'],
  INT64: [fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), littleEndian(BigInt64Array), 'int64'],
  UINT64: [fc.bigInt(0n, 2n ** 64n - 1n), littleEndian(BigUint64Array), 'uint64'],
  FP32: [fc.float(finite).map((value) => value + 0), littleEndian(Float32Array), 'fp32'],
  FP64: [fc.double(finite).map((value) => value + 0), littleEndian(Float64Array), 'fp64'],
  BYTES: [fc.string({ unit: 'grapheme' }), withLengths, 'bytes'],
};

const tensor = fc
  .tuple(fc.constantFrom(...Object.keys(TYPES)), fc.array(fc.nat(3), { maxLength: 3 }))
  .chain(([datatype, shape]) => {
    const count = shape.reduce((a, b) => a * b, 1);
    const values = fc.array(TYPES[datatype][0], { minLength: count, maxLength: count });
    return fc.record({
      datatype: fc.constant(datatype),
      shape: fc.constant(shape),
      values,
      asJson: fc.boolean(),
    });
  });
const tensors = fc
  .array(tensor, { maxLength: 3 })
  .map((list) =>
    list.map((each, index) => ({ ...each, name: `x${index}`, bytes: TYPES[each.datatype][1](each.values) })),
  );

function restBody(list) {
  const entries = list.map(({ name, datatype, shape, values, bytes, asJson }) => {
    const data = values.map((value) => (typeof value === 'bigint' ? value : JSON.stringify(value)));
    const payload = asJson ? `"data":[${data}]` : `"parameters":{"binary_data_size":${bytes.length}}`;
    return `{${payload},"name":"${name}","shape":[${shape}],"datatype":"${datatype}"}`;
  });
  const json = Buffer.from(`{"inputs":[${entries}]}`);
  return [
    Buffer.concat([json, ...list.filter(({ asJson }) => !asJson).map(({ bytes }) => bytes)]),
    json.length,
  ];
}

function grpcMessage(list, typed) {
  const field = (value) =>
    typeof value === 'string' ? Buffer.from(value) : typeof value === 'bigint' ? String(value) : value;
  const inputs = list.map(({ name, datatype, shape, values }) => ({
    ...{ name, datatype, shape },
    contents: typed ? { [`${TYPES[datatype][2]}_contents`]: values.map(field) } : undefined,
  }));
  const request = { inputs, raw_input_contents: typed ? [] : list.map(({ bytes }) => bytes) };
  return Buffer.from(requestType.encode(requestType.fromObject(request)).finish());
}

const readGrpc = (message) => readInferMessage(readEnvelope(message));
const asNumbers = (value) => (typeof value === 'boolean' ? Number(value) : value);

function expectTensors({ inputs }, list) {
  const read = [...inputs].map(([name, { dtype, shape, data }]) => [
    name,
    shape,
    dtype === 'string' ? data.map(String) : [...data],
  ]);
  expect(read).toEqual(list.map(({ name, shape, values }) => [name, [...shape], values.map(asNumbers)]));
}

describe('a generated request', () => {
  test('reads the same as JSON, as binary tensors, and as either form of gRPC', () => {
    fc.assert(
      fc.property(tensors, (list) => {
        expectTensors(readInferBody(...restBody(list)), list);
        expectTensors(readGrpc(grpcMessage(list, false)), list);
        expectTensors(readGrpc(grpcMessage(list, true)), list);
      }),
      propertyRuns(300),
    );
  });

  test("once damaged, is read or refused as the caller's fault", () => {
    const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
    fc.assert(
      fc.property(tensors, damage, fc.nat(3), (list, changes, cut) => {
        const [body, jsonBytes] = restBody(list);
        const readRest = (bytes) => readInferBody(bytes, Math.min(jsonBytes, bytes.length));
        for (const [read, bytes] of [
          [readRest, body],
          [readGrpc, grpcMessage(list, false)],
          [readGrpc, grpcMessage(list, true)],
        ]) {
          for (const [place, byte] of changes) bytes[place % bytes.length] = byte;
          try {
            for (const { shape, data } of read(bytes.subarray(0, bytes.length - cut)).inputs.values()) {
              expect(data).toHaveLength(shape.reduce((a, b) => a * b, 1));
            }
          } catch (error) {
            if (!['invalid', 'too-large'].includes(kindOf(error))) throw error;
          }
        }
      }),
      propertyRuns(900),
    );
  });
});

describe('limits', () => {
  const one = (datatype, shape, values = []) => [
    { name: 'x', datatype, shape, values, bytes: Buffer.alloc(0), asJson: true },
  ];

  test.each([
    [one('FP32', [2 ** 27]), /134217728 elements|Expected 536870912, got 0/],
    [one('BYTES', [2 ** 22]), /4194304 (string )?elements/],
    [one('FP32', [2 ** 20, 2 ** 20]), /over the limit of 268435456 elements/],
    [one('FP32', [2 ** 40, 0]), /over the limit of 268435456 elements/],
    [one('FP32', [-1]), /Each size must be a whole number, 0 or more/],
    [one('FP32', new Array(65).fill(1), [1]), /more than 64 dimensions/],
  ])('a shape is checked before memory is taken for it: %#', (list, message) => {
    expect(() => readInferBody(...restBody(list))).toThrow(message);
    expect(() => readGrpc(grpcMessage(list, false))).toThrow(message);
    expect(() => readGrpc(grpcMessage(list, true))).toThrow(message);
  });

  test('a message of a million empty inputs is refused', () => {
    expect(() => readGrpc(Buffer.alloc(2_000_000, '2a00', 'hex'))).toThrow('more than 10000 inputs');
  });

  test('a typed value that its datatype cannot hold is refused, not wrapped round', () => {
    expect(() => readGrpc(grpcMessage(one('INT8', [1], [300]), true))).toThrow(
      'holds 300, which INT8 cannot',
    );
  });
});

test("a binary answer is the tensor's own memory, by REST and by gRPC", async () => {
  const data = new Float32Array(100_000);
  const servable = { name: 'm', version: 1, config: {} };
  const result = {
    request: { id: '', parameters: new Map([['binary_data_output', true]]), outputs: [] },
    outputs: new Map([['y', { dtype: 'float32', shape: [data.length], data }]]),
  };
  expect((await inferReply(servable, result, NO_METRICS)).body.at(-1).buffer).toBe(data.buffer);
  expect(writeInferMessage(servable, result, false).body.at(-1).buffer).toBe(data.buffer);
});
