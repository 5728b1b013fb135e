/** TensorFlow Serving's messages, which come as gRPC requests, as warm-up records and in data files. */
import protobuf, { type Root, type Type, type Writer } from 'protobufjs';
import type { NamedTensors } from '../tensor.ts';
import { decodeMessage, type Int64, tensorflowSchema } from './schema.ts';
import servingProto from './serving.proto';
import filesProto from './serving-files.proto';
import { delimited, fromTensorMessage, type TensorMessage, writeTensorMessage } from './tensor-proto.ts';

const WELL_KNOWN = `
  syntax = "proto3";
  package google.protobuf;
  message Any { string type_url = 1; bytes value = 2; }
  message Int64Value { int64 value = 1; }
  message BoolValue { bool value = 1; }`;

export const servingSchema: Root = tensorflowSchema(WELL_KNOWN, servingProto, filesProto);
servingSchema.resolveAll();

export function servingType(name: string): Type {
  return servingSchema.lookupType(`tensorflow.serving.${name}`);
}

export interface ModelSpec {
  readonly name: string;
  readonly version?: number;
  readonly label?: string;
  readonly signature?: string;
}

export interface PredictRequest {
  readonly spec: ModelSpec;
  readonly inputs: NamedTensors;
  /** Empty for all. */
  readonly outputFilter?: readonly string[];
}

export interface ModelSpecMessage {
  readonly name?: string;
  readonly version?: { readonly value: Int64 } | null;
  readonly version_label?: string | null;
  readonly signature_name?: string;
}

export interface PredictRequestMessage {
  readonly model_spec: ModelSpecMessage | null;
  readonly inputs: Readonly<Record<string, TensorMessage>>;
  readonly output_filter: readonly string[];
}

const MODEL_SPEC = servingType('ModelSpec');
const PREDICT_REQUEST = servingType('PredictRequest');

export function fromSpecMessage(message: ModelSpecMessage | null): ModelSpec {
  return {
    name: message?.name ?? '',
    version: message?.version ? Number(message.version.value) : undefined,
    label: message?.version_label || undefined,
    signature: message?.signature_name || undefined,
  };
}

export function toSpecMessage({ name, version, label, signature }: ModelSpec): ModelSpecMessage {
  return {
    name,
    version: version === undefined ? null : { value: version },
    version_label: label,
    signature_name: signature,
  };
}

export function fromPredictMessage(message: PredictRequestMessage): PredictRequest {
  const { model_spec, inputs, output_filter } = message;
  return {
    spec: fromSpecMessage(model_spec),
    inputs: new Map(Object.entries(inputs).map(([name, tensor]) => [name, fromTensorMessage(tensor, name)])),
    outputFilter: output_filter,
  };
}

export function decodePredictRequest(bytes: Uint8Array): PredictRequest {
  return fromPredictMessage(decodeMessage(PREDICT_REQUEST, bytes));
}

export function encodePredictRequest({ spec, inputs, outputFilter = [] }: PredictRequest): Uint8Array {
  const writer = protobuf.Writer.create();
  writeSpec(writer, 1, spec);
  writeTensors(writer, 2, inputs, true);
  for (const name of outputFilter) writer.uint32(delimited(3)).string(name);
  return writer.finish();
}

/** Values go in the typed lists, such as `float_val`, unless `asContent` is set. */
export function encodePredictResponse(spec: ModelSpec, outputs: NamedTensors, asContent = false): Uint8Array {
  const writer = protobuf.Writer.create();
  writeTensors(writer, 1, outputs, asContent);
  writeSpec(writer, 2, spec);
  return writer.finish();
}

function writeSpec(writer: Writer, field: number, spec: ModelSpec): void {
  MODEL_SPEC.encode(toSpecMessage(spec), writer.uint32(delimited(field)).fork()).ldelim();
}

function writeTensors(writer: Writer, field: number, tensors: NamedTensors, asContent: boolean): void {
  for (const [name, tensor] of tensors) {
    writer.uint32(delimited(field)).fork().uint32(delimited(1)).string(name).uint32(delimited(2)).fork();
    writeTensorMessage(writer, tensor, asContent);
    writer.ldelim().ldelim();
  }
}
