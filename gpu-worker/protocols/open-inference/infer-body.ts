import { invalid, quote } from '../../../contracts/errors.ts';
import { checkedCount, fromRaw, type TensorHead } from '../../servable/triton/raw-tensor.ts';
import { type Defaults, defaultOf } from '../../tensor/defaults.ts';
import { scanInteger } from '../../tensor/json/decimal.ts';
import { JsonReader, OPEN_LIST, OPEN_OBJECT } from '../../tensor/json/reader.ts';
import { readColumn, readTensor } from '../../tensor/json/tensor-builder.ts';
import { formatShape, type Tensor } from '../../tensor/tensor.ts';
import {
  addInput,
  checkRoom,
  countParameter,
  dtypeOf,
  type InferRequest,
  NO_PARAMETERS,
  type Parameter,
  type Parameters,
  refuseSharedMemory,
  type WantedOutput,
} from './request.ts';

/** How many bytes of the body are JSON. Binary tensors follow them. */
export const JSON_LENGTH_HEADER = 'inference-header-content-length';

const plainSize = new Int32Array(1);

/** An element of `inputs`, whose keys may come in any order. */
interface InputEntry {
  name?: string;
  datatype?: string;
  shape?: number[];
  parameters: Parameters;
  data?: Tensor;
  /** Where `data` starts, if it may have come before the keys that it takes to read it or to fill its gaps. */
  dataAt?: number;
}

/** Reads the body of an infer request. Binary tensors are views of it. */
export function readInferBody(body: Buffer, jsonBytes: number, defaults?: Defaults): InferRequest {
  const reader = new JsonReader(body, 0, jsonBytes);
  const outputs: WantedOutput[] = [];
  let inputs: Map<string, Tensor> | undefined;
  let id = '';
  let parameters = NO_PARAMETERS;
  let binaryAt = jsonBytes;

  function readInput(index: number): void {
    checkRoom(index, 'inputs');
    const entry = readInputEntry(reader, defaults);
    const head = headOf(entry, index);
    refuseSharedMemory(entry.parameters);
    const size = countParameter(entry.parameters, 'binary_data_size');
    inputs ??= new Map();
    const tensor =
      size === undefined ? jsonTensor(head, entry, reader, defaults) : binaryTensor(head, entry, size);
    addInput(inputs, head.name, tensor);
  }

  function binaryTensor(head: TensorHead, { data, dataAt }: InputEntry, size: number): Tensor {
    if ((data ?? dataAt) !== undefined)
      throw invalid(`input ${quote(head.name)} has both "data" and "binary_data_size". Send one`);
    if (size > body.length - binaryAt) {
      throw invalid(
        `unexpected size for input ${quote(head.name)}: binary_data_size is ${size}, but ${body.length - binaryAt} ` +
          'bytes are left after the JSON, whose length the Inference-Header-Content-Length header must give',
      );
    }
    binaryAt += size;
    return fromRaw(head, body.subarray(binaryAt - size, binaryAt));
  }

  reader.eachKey((key) => {
    if (reader.takeNull()) return;
    if (key === 'inputs') {
      if (inputs !== undefined) throw invalid('the request has "inputs" twice');
      if (reader.peek() !== OPEN_LIST) throw noInputs();
      inputs = new Map();
      reader.eachItem(readInput);
    } else if (key === 'outputs') reader.eachItem(() => outputs.push(readOutput(reader, outputs.length)));
    else if (key === 'parameters') parameters = readParameters(reader);
    else if (key === 'id') id = reader.readString();
    else reader.skipValue();
  });
  reader.expectEnd();
  if (inputs === undefined) throw noInputs();
  if (binaryAt < body.length) {
    throw invalid(
      `unexpected additional input data: ${body.length - binaryAt} bytes belong to no input's binary_data_size`,
    );
  }
  return { id, parameters, inputs, outputs };
}

export function readParameters(reader: JsonReader): Parameters {
  const parameters = new Map<string, Parameter>();
  reader.eachKey((key) => {
    checkRoom(parameters.size, 'parameters');
    if (!reader.takeNull()) parameters.set(key, readSimple(reader));
  });
  return parameters;
}

/** Passes over a list or an object, and gives `null` for it. */
function readSimple(reader: JsonReader): Parameter {
  const first = reader.peek();
  if (first !== OPEN_LIST && first !== OPEN_OBJECT) return reader.readValue() as Parameter;
  reader.skipValue();
  return null;
}

function readInputEntry(reader: JsonReader, defaults: Defaults | undefined): InputEntry {
  const entry: InputEntry = { parameters: NO_PARAMETERS };
  reader.eachKey((key) => {
    if (reader.takeNull()) return;
    if (key === 'name') entry.name = reader.readString();
    else if (key === 'datatype') entry.datatype = reader.readString();
    else if (key === 'shape') entry.shape = readShape(reader);
    else if (key === 'parameters') entry.parameters = readParameters(reader);
    else if (key !== 'data') reader.skipValue();
    else if (
      entry.name !== undefined &&
      entry.datatype !== undefined &&
      defaults?.[entry.name] === undefined
    ) {
      entry.data = readTensor(reader, dtypeOf(entry.name, entry.datatype), entry.name);
    } else {
      entry.dataAt = reader.position;
      reader.jumpValue();
    }
  });
  return entry;
}

function readShape(reader: JsonReader): number[] {
  const shape: number[] = [];
  reader.eachItem((axis) => {
    checkRoom(axis, 'dimensions');
    reader.peek();
    const size = scanInteger(reader, plainSize, 0) ? plainSize[0] : readSimple(reader);
    if (typeof size !== 'number')
      throw invalid(`"shape" must be a list of whole numbers, but item ${axis} is not one`);
    shape.push(size);
  });
  return shape;
}

function headOf({ name, datatype, shape }: InputEntry, index: number): TensorHead {
  if (name !== undefined && datatype !== undefined && shape !== undefined)
    return { name, dtype: dtypeOf(name, datatype), shape };
  const missing = name === undefined ? 'name' : datatype === undefined ? 'datatype' : 'shape';
  throw invalid(
    `inputs[${index}] has no "${missing}". Each input needs "name", "datatype", "shape" and "data"`,
  );
}

function jsonTensor(
  head: TensorHead,
  { data, dataAt }: InputEntry,
  { bytes, end }: JsonReader,
  defaults: Defaults | undefined,
): Tensor {
  const { name, dtype, shape } = head;
  const count = checkedCount(head);
  const tensor =
    dataAt === undefined
      ? data
      : readColumn(new JsonReader(bytes, dataAt, end), head, defaultOf(defaults, { name, dtype }), shape[0]);
  if (tensor === undefined)
    throw invalid(`input ${quote(name)} has neither "data" nor a "binary_data_size" parameter`);
  if (tensor.data.length === count) return { ...tensor, shape };
  throw invalid(
    `input ${quote(name)} has shape ${formatShape(shape)}, which takes ${count} elements, but its "data" has ${tensor.data.length}`,
  );
}

function readOutput(reader: JsonReader, index: number): WantedOutput {
  checkRoom(index, 'outputs');
  let name: string | undefined;
  let parameters = NO_PARAMETERS;
  reader.eachKey((key) => {
    if (reader.takeNull()) return;
    if (key === 'name') name = reader.readString();
    else if (key === 'parameters') parameters = readParameters(reader);
    else reader.skipValue();
  });
  if (name === undefined) throw invalid(`outputs[${index}] has no "name"`);
  return { name, parameters };
}

function noInputs(): Error {
  return invalid(
    'the request needs "inputs", a list such as [{"name":"x","datatype":"FP32","shape":[1,2],"data":[0.5,1]}]. ' +
      'A body in the form of TensorFlow Serving goes to /v1/models/NAME:predict',
  );
}
