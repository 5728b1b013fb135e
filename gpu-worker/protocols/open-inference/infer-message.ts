/**
 * ModelInfer's request and response, read and written by hand: tensors stay views of the message on the way in,
 * and are never copied into one on the way out. The field numbers are those of `inference.proto`.
 */
import protobuf, { type Reader } from 'protobufjs';
import { invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { DATATYPES } from '../../config/triton/data-types.ts';
import type { Servable } from '../../servable/servable.ts';
import { fromRaw } from '../../servable/triton/raw-tensor.ts';
import { toRaw } from '../../tensor/raw-bytes.ts';
import type { Tensor } from '../../tensor/tensor.ts';
import type { GrpcMessage } from '../../transport/grpc/service.ts';
import { byteLength } from '../../transport/sockets.ts';
import type { InferResult } from './infer.ts';
import {
  addInput,
  checkRoom,
  dtypeOf,
  type InferRequest,
  NO_PARAMETERS,
  type Parameter,
  type Parameters,
  refuseSharedMemory,
  type WantedOutput,
} from './request.ts';
import { delimitedPrefix, eachField, eachPacked, fromContents, tagOf, toNumber } from './typed-contents.ts';

/** A request's own fields, with the messages inside it still encoded. */
export interface Envelope {
  model: string;
  version: string;
  id: string;
  readonly parameters: Uint8Array[];
  readonly inputs: Uint8Array[];
  readonly outputs: Uint8Array[];
  readonly raw: Uint8Array[];
}

const EMPTY = Buffer.alloc(0);

export function readEnvelope(message: Buffer): Envelope {
  const envelope: Envelope = {
    model: '',
    version: '',
    id: '',
    parameters: [],
    inputs: [],
    outputs: [],
    raw: [],
  };
  decoding(() =>
    eachField(message, (tag, reader) => {
      if (tag === tagOf(1)) envelope.model = reader.string();
      else if (tag === tagOf(2)) envelope.version = reader.string();
      else if (tag === tagOf(3)) envelope.id = reader.string();
      else if (tag === tagOf(4)) collect(envelope.parameters, reader, 'parameters');
      else if (tag === tagOf(5)) collect(envelope.inputs, reader, 'inputs');
      else if (tag === tagOf(6)) collect(envelope.outputs, reader, 'outputs');
      else if (tag === tagOf(7)) collect(envelope.raw, reader, 'inputs');
    }),
  );
  return envelope;
}

export function readInferMessage({ id, parameters, inputs: encoded, outputs, raw }: Envelope): InferRequest {
  if (raw.length > 0 && raw.length !== encoded.length) {
    throw invalid(
      `the request has ${encoded.length} inputs, but ${raw.length} raw_input_contents. Send one for each`,
    );
  }
  return decoding(() => {
    const inputs = new Map<string, Tensor>();
    for (const [index, input] of encoded.entries()) readInput(input, raw[index], inputs);
    return { id, parameters: readParameters(parameters), inputs, outputs: outputs.map(readOutput) };
  });
}

export function writeInferMessage(
  { name, version }: Servable,
  { request, outputs, parameters }: InferResult,
  streamed: boolean,
): GrpcMessage {
  const writer = protobuf.Writer.create().uint32(tagOf(1)).string(name);
  writer.uint32(tagOf(2)).string(String(version));
  if (request.id) writer.uint32(tagOf(3)).string(request.id);
  for (const key in parameters) writeParameter(writer, key, parameters[key]);
  // Streaming clients wait for this parameter to know that a request is done.
  if (streamed) writeParameter(writer, 'triton_final_response', true);
  const contents: Uint8Array[] = [];
  for (const [output, tensor] of outputs) {
    writer.uint32(tagOf(5)).fork().uint32(tagOf(1)).string(output);
    writer.uint32(tagOf(2)).string(DATATYPES[tensor.dtype]);
    writer.uint32(tagOf(3)).fork();
    for (const size of tensor.shape) writer.uint32(size);
    writer.ldelim().ldelim();
    const bytes = toRaw(tensor);
    contents.push(delimitedPrefix(6, bytes.length), bytes);
  }
  const response = [writer.finish(), ...contents];
  return { body: streamed ? [delimitedPrefix(2, byteLength(response)), ...response] : response };
}

function writeParameter(writer: protobuf.Writer, key: string, value: Parameter | undefined): void {
  writer.uint32(tagOf(4)).fork().uint32(tagOf(1)).string(key).uint32(tagOf(2)).fork();
  if (typeof value === 'boolean') writer.uint32(tagOf(1, 0)).bool(value);
  else if (typeof value === 'number') writer.uint32(tagOf(2, 0)).int64(value);
  else writer.uint32(tagOf(3)).string(String(value));
  writer.ldelim().ldelim();
}

/** On a stream, a request that fails gets a message of its own, and the stream goes on. */
export function writeStreamError(error: unknown, id: string): GrpcMessage {
  const writer = protobuf.Writer.create().uint32(tagOf(1)).string(messageOf(error));
  return { body: [writer.uint32(tagOf(2)).fork().uint32(tagOf(3)).string(id).ldelim().finish()] };
}

function readInput(message: Uint8Array, raw: Uint8Array | undefined, inputs: Map<string, Tensor>): void {
  let name = '';
  let datatype = '';
  let contents: Uint8Array = EMPTY;
  const shape: number[] = [];
  const parameters: Uint8Array[] = [];
  const readSize = (reader: Reader): void => {
    checkRoom(shape.length, 'dimensions');
    shape.push(toNumber(reader.int64()));
  };
  eachField(message, (tag, reader) => {
    if (tag === tagOf(1)) name = reader.string();
    else if (tag === tagOf(2)) datatype = reader.string();
    else if (tag >>> 3 === 3) eachPacked(tag, reader, readSize);
    else if (tag === tagOf(4)) collect(parameters, reader, 'parameters');
    else if (tag === tagOf(5)) contents = reader.bytes();
  });
  refuseSharedMemory(readParameters(parameters));
  if (raw !== undefined && contents.length > 0) {
    throw invalid(
      `contents field must not be specified when using raw_input_contents, but input ${quote(name)} has it`,
    );
  }
  const head = { name, dtype: dtypeOf(name, datatype), shape };
  addInput(inputs, name, raw === undefined ? fromContents(head, contents) : fromRaw(head, raw as Buffer));
}

function readOutput(message: Uint8Array): WantedOutput {
  let name = '';
  const parameters: Uint8Array[] = [];
  eachField(message, (tag, reader) => {
    if (tag === tagOf(1)) name = reader.string();
    else if (tag === tagOf(2)) collect(parameters, reader, 'parameters');
  });
  return { name, parameters: readParameters(parameters) };
}

function readParameters(entries: readonly Uint8Array[]): Parameters {
  return entries.length === 0 ? NO_PARAMETERS : new Map(entries.map(readParameter));
}

function readParameter(entry: Uint8Array): [string, Parameter] {
  let key = '';
  let value: Parameter = null;
  const readValue = (tag: number, reader: Reader): void => {
    if (tag === tagOf(1, 0)) value = reader.bool();
    else if (tag === tagOf(2, 0)) value = toNumber(reader.int64());
    else if (tag === tagOf(3)) value = reader.string();
    else if (tag === tagOf(4, 1)) value = reader.double();
    else if (tag === tagOf(5, 0)) value = toNumber(reader.uint64());
  };
  eachField(entry, (tag, reader) => {
    if (tag === tagOf(1)) key = reader.string();
    else if (tag === tagOf(2)) eachField(reader.bytes(), readValue);
  });
  return [key, value];
}

function collect(list: Uint8Array[], reader: Reader, what: 'inputs' | 'outputs' | 'parameters'): void {
  checkRoom(list.length, what);
  list.push(reader.bytes());
}

/** protobufjs throws plain errors on bytes that are no message, and those are the caller's fault. */
function decoding<T>(read: () => T): T {
  try {
    return read();
  } catch (cause) {
    if (cause instanceof TensorlaneError) throw cause;
    throw new TensorlaneError('invalid', `the request is not a ModelInferRequest: ${messageOf(cause)}`, {
      cause,
    });
  }
}
