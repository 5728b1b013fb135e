/** The binary tensors of the Open Inference Protocol: a JSON header, then each tensor's little-endian bytes. */

export const HEADER_LENGTH = 'inference-header-content-length';

/** The first type listed for an array is the one it is taken for. Half-precision types are bit patterns. */
const ARRAYS = {
  FP32: Float32Array,
  FP64: Float64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  BOOL: Uint8Array,
  FP16: Uint16Array,
  BF16: Uint16Array,
} as const;

export type Datatype = keyof typeof ARRAYS | 'BYTES';

export type NumericData =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

export interface InputTensor {
  readonly shape: readonly number[];
  /** In row-major order. Text and files go in a list. */
  readonly data: NumericData | readonly (string | Uint8Array)[];
  /** Needed only for `BOOL`, `FP16` and `BF16`. @default that of `data` */
  readonly datatype?: Datatype;
}

export interface OutputTensor {
  readonly shape: readonly number[];
  readonly data: NumericData | Uint8Array[];
  readonly datatype: Datatype;
}

interface OutputHeader {
  readonly name: string;
  readonly shape: number[];
  readonly datatype: Datatype;
  readonly parameters: { readonly binary_data_size: number };
}

export function encodeInferRequest(
  inputs: Readonly<Record<string, InputTensor>>,
  outputs?: readonly string[],
): { body: Uint8Array; headerLength: number } {
  const tensors = Object.entries(inputs).map(([name, { shape, data, datatype = datatypeOf(data) }]) => {
    const bytes = bytesOf(name, data);
    return { bytes, input: { name, shape, datatype, parameters: { binary_data_size: bytes.length } } };
  });
  const request = {
    inputs: tensors.map(({ input }) => input),
    outputs: outputs?.map((name) => ({ name })),
    parameters: { binary_data_output: true },
  };
  const header = new TextEncoder().encode(JSON.stringify(request));
  return { body: concat([header, ...tensors.map(({ bytes }) => bytes)]), headerLength: header.length };
}

export function decodeInferReply(body: ArrayBuffer, headerLength: number): Record<string, OutputTensor> {
  const header = new TextDecoder().decode(body.slice(0, headerLength));
  const { outputs }: { outputs: OutputHeader[] } = JSON.parse(header);
  let end = headerLength;
  return Object.fromEntries(
    outputs.map(({ name, shape, datatype, parameters }) => {
      const start = end;
      end += parameters.binary_data_size;
      if (end > body.byteLength)
        throw new RangeError(`The reply ends inside output ${JSON.stringify(name)}.`);
      // A copy, since a typed array must be aligned and the header has any length.
      const bytes = body.slice(start, end);
      const data = datatype === 'BYTES' ? splitElements(bytes) : new ARRAYS[datatype](bytes);
      return [name, { shape, datatype, data }];
    }),
  );
}

function datatypeOf(data: InputTensor['data']): Datatype {
  if (!ArrayBuffer.isView(data)) return 'BYTES';
  const found = Object.entries(ARRAYS).find(([, array]) => array.name === data[Symbol.toStringTag]);
  return (found?.[0] ?? 'UINT8') as Datatype;
}

function bytesOf(name: string, data: InputTensor['data']): Uint8Array {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return concat(
    data.flatMap((element) => {
      if (typeof element !== 'string' && !ArrayBuffer.isView(element)) {
        throw new TypeError(
          `Input ${JSON.stringify(name)}: give numbers in a typed array, such as Float32Array.`,
        );
      }
      const bytes = typeof element === 'string' ? new TextEncoder().encode(element) : element;
      return [new Uint8Array(Uint32Array.of(bytes.length).buffer), bytes];
    }),
  );
}

function splitElements(bytes: ArrayBuffer): Uint8Array[] {
  const view = new DataView(bytes);
  const elements: Uint8Array[] = [];
  for (let at = 0; at < bytes.byteLength; ) {
    const length = view.getUint32(at, true);
    elements.push(new Uint8Array(bytes, at + 4, length));
    at += 4 + length;
  }
  return elements;
}

function concat(parts: readonly Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((size, { length }) => size + length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
