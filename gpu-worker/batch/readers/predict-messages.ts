import protobuf from 'protobufjs';
import { decodeMessage, tensorflowSchema } from '../../tensor/proto/schema.ts';
import {
  delimited,
  fromTensorMessage,
  type TensorMessage,
  writeTensorMessage,
} from '../../tensor/proto/tensor-proto.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';

interface ModelSpec {
  readonly name: string;
  readonly version?: number;
  readonly signatureName?: string;
}

interface RequestMessage {
  readonly model_spec: { readonly name: string; readonly signature_name: string } | null;
  readonly inputs: Readonly<Record<string, TensorMessage>>;
  readonly output_filter: string[];
}

const REQUEST = tensorflowSchema(`syntax = "proto3"; package tensorflow;
  message RequestSpec { string name = 1; string signature_name = 3; }
  message PredictRequest { RequestSpec model_spec = 1; map<string, TensorProto> inputs = 2; repeated string output_filter = 3; }
`).lookupType('tensorflow.PredictRequest');

export function decodePredictRequest(bytes: Uint8Array): {
  modelSpec: ModelSpec;
  inputs: NamedTensors;
  outputFilter: string[];
} {
  const { model_spec: spec, inputs, output_filter } = decodeMessage<RequestMessage>(REQUEST, bytes);
  return {
    modelSpec: { name: spec?.name ?? '', signatureName: spec?.signature_name },
    inputs: new Map(Object.entries(inputs).map(([name, tensor]) => [name, fromTensorMessage(tensor, name)])),
    outputFilter: output_filter,
  };
}

export function encodePredictRequest({
  modelSpec,
  inputs,
}: {
  modelSpec: ModelSpec;
  inputs: NamedTensors;
}): Uint8Array {
  return encode(modelSpec, 1, inputs, 2);
}

export function encodePredictResponse({
  modelSpec,
  outputs,
}: {
  modelSpec: ModelSpec;
  outputs: NamedTensors;
}): Uint8Array {
  return encode(modelSpec, 2, outputs, 1);
}

function encode(spec: ModelSpec, specField: number, tensors: NamedTensors, tensorsField: number): Uint8Array {
  const writer = protobuf.Writer.create();
  writer.uint32(delimited(specField)).fork().uint32(delimited(1)).string(spec.name);
  if (spec.version !== undefined) writer.uint32(delimited(2)).fork().uint32(8).int64(spec.version).ldelim();
  writer
    .uint32(delimited(3))
    .string(spec.signatureName ?? '')
    .ldelim();
  for (const [name, tensor] of tensors) {
    writer
      .uint32(delimited(tensorsField))
      .fork()
      .uint32(delimited(1))
      .string(name)
      .uint32(delimited(2))
      .fork();
    writeTensorMessage(writer, tensor);
    writer.ldelim().ldelim();
  }
  return writer.finish();
}
