import type { DType } from '../../tensor/dtype.ts';

/** What the Open Inference Protocol calls each type. */
export const DATATYPES: Readonly<Record<DType, string>> = {
  bool: 'BOOL',
  uint8: 'UINT8',
  uint16: 'UINT16',
  uint32: 'UINT32',
  uint64: 'UINT64',
  int8: 'INT8',
  int16: 'INT16',
  int32: 'INT32',
  int64: 'INT64',
  float16: 'FP16',
  bfloat16: 'BF16',
  float32: 'FP32',
  float64: 'FP64',
  string: 'BYTES',
};

const DTYPES = Object.keys(DATATYPES) as DType[];
const BY_DATATYPE: ReadonlyMap<string, DType> = new Map(DTYPES.map((dtype) => [DATATYPES[dtype], dtype]));

export function fromDatatype(datatype: string): DType | undefined {
  return BY_DATATYPE.get(datatype);
}

/** What `config.pbtxt` calls a type. */
export function toConfigType(dtype: DType): string {
  return `TYPE_${dtype === 'string' ? 'STRING' : DATATYPES[dtype]}`;
}

export function fromConfigType(name: string | undefined): DType | undefined {
  return DTYPES.find((dtype) => toConfigType(dtype) === name);
}
