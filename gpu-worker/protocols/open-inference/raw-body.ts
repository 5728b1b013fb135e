import { invalid, quote } from '../../../contracts/errors.ts';
import { DATATYPES } from '../../config/triton/data-types.ts';
import type { Contract, TensorContract } from '../../servable/triton/contract.ts';
import { fromRaw } from '../../servable/triton/raw-tensor.ts';
import { elementBytes } from '../../tensor/dtype.ts';
import { bytesInstance } from '../../tensor/json/instances.ts';
import { concatRows, elementCount, formatShape, type Tensor } from '../../tensor/tensor.ts';
import { readForm } from '../../transport/http/form.ts';
import type { InferRequest } from './request.ts';

/** Reads a body with no JSON at all, which is one row of the model's only input. */
export function readRawBody(
  body: Buffer,
  { signature, inputs, batched }: Contract,
  binaryOutputs: boolean,
): InferRequest {
  const required = inputs.filter(({ optional }) => !optional);
  const [input] = required;
  if (input === undefined || required.length > 1) {
    throw invalid(
      `Raw request must only have 1 input, but the model takes ${required.length}. Describe them in JSON`,
    );
  }
  const bytes = signature.takes === 'json' ? bytesInstance(body) : body;
  return {
    id: '',
    parameters: new Map([['binary_data_output', binaryOutputs]]),
    inputs: new Map([[input.name, deduceTensor(bytes, input, batched)]]),
    outputs: [],
  };
}

/** Reads a multipart form, each of whose files is one row of the model's only input. */
export async function readFormBody(
  body: Buffer,
  contentType: string,
  contract: Contract,
): Promise<InferRequest> {
  const requests = (await readForm(body, contentType)).map((file) => readRawBody(file, contract, false));
  const first = requests[0] as InferRequest;
  const rowsOf = (name: string): Tensor =>
    concatRows(requests.map(({ inputs }) => inputs.get(name) as Tensor));
  return { ...first, inputs: new Map([...first.inputs.keys()].map((name) => [name, rowsOf(name)])) };
}

function deduceTensor(
  body: Buffer,
  { name, dtype, shape: declared = [-1] }: TensorContract,
  batched: boolean,
): Tensor {
  const row = batched && declared.length > 1 ? declared.with(0, 1) : declared;
  const fixedElements = Math.abs(elementCount(row));
  if (row.filter((size) => size === -1).length > 1 || (dtype === 'string' && fixedElements > 1)) {
    const type = `${DATATYPES[dtype]} ${formatShape(declared)}`;
    throw invalid(
      `The shape of the raw input ${quote(name)} can not be deduced from ${type}. Describe it in JSON`,
    );
  }
  if (dtype === 'string') return { dtype, shape: row.map(Math.abs), data: [body] };
  const free = Math.floor(body.length / fixedElements / elementBytes(dtype));
  return fromRaw({ name, dtype, shape: row.map((size) => (size === -1 ? free : size)) }, body);
}
