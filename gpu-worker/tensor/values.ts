import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import {
  ARRAY_TYPES,
  type DType,
  fromHalfBits,
  integerRange,
  isFloat,
  isHalf,
  type NumericDType,
  toHalfBits,
} from './dtype.ts';
import type { TensorSpec } from './signature.ts';
import {
  elementCount,
  formatShape,
  type NumericTensor,
  numbersOf,
  type Shape,
  type Tensor,
} from './tensor.ts';

/** One input's values for one record, in whatever type the file holds them. */
export interface Values {
  readonly shape: Shape;
  readonly data: ArrayLike<unknown>;
  /** Present when `data` is a tensor's. */
  readonly dtype?: DType;
}

/** Which of the values does not fit, and why. */
export class ValueError extends TensorlaneError {
  constructor(
    readonly index: number,
    message: string,
  ) {
    super('invalid', message);
  }
}

/** The elements of nested lists. A value that is no list has no axes. */
export function flattenLists(value: unknown): Values {
  if (!Array.isArray(value)) return { shape: [], data: [value] };
  const shape = [value.length];
  let data: unknown[] = value;
  while (Array.isArray(data[0])) {
    const { length } = data[0];
    if (data.some((item) => !Array.isArray(item) || item.length !== length))
      throw new ValueError(0, 'its lists differ in length');
    shape.push(length);
    const lists = data as unknown[][];
    data = [];
    for (const list of lists) for (const item of list) data.push(item);
  }
  return { shape, data };
}

/** One value, as a tensor of its type holds it. */
export type Element = number | bigint | Uint8Array;

/** Whether a value is missing. pandas marks a gap with NaN in every column, but only a float can hold one. */
export function isGap(value: unknown, dtype: DType): boolean {
  return value === null || value === undefined || (Number.isNaN(value) && !isFloat(dtype));
}

/** Converts values to a type. Floats are rounded, and anything else that would change is refused. */
export function convertValues(
  values: Values,
  dtype: DType,
  fillGap: (index: number, count: number) => Element,
): Tensor['data'] {
  if (values.dtype === dtype) return values.data as Tensor['data'];
  const source = plainData(values);
  const convert = converterTo(dtype);
  const data: { [index: number]: unknown } =
    dtype === 'string' ? new Array(source.length) : new ARRAY_TYPES[dtype](source.length);
  for (let index = 0; index < source.length; index++) {
    const given = source[index];
    const value = isGap(given, dtype) ? fillGap(index, source.length) : convert(given);
    if (value === undefined) throw new ValueError(index, `${show(given)} is not a valid ${dtype}`);
    data[index] = value;
  }
  return data as Tensor['data'];
}

function plainData(values: Values): ArrayLike<unknown> {
  return values.dtype && isHalf(values.dtype) ? numbersOf(values as NumericTensor) : values.data;
}

/** The values of several columns as one flat row. An empty one among them leaves a gap. */
export function sideBySide(columns: readonly (Values | undefined)[]): Values | undefined {
  if (columns.length === 1) return columns[0];
  const data = columns.flatMap((values) => (values === undefined ? [null] : Array.from(plainData(values))));
  return { shape: [data.length], data };
}

type Converter = (value: unknown) => Element | undefined;

const converters = new Map<DType, Converter>();

function converterTo(dtype: DType): Converter {
  if (!converters.has(dtype)) {
    converters.set(dtype, dtype === 'string' ? toBytes : isFloat(dtype) ? toFloat(dtype) : toInteger(dtype));
  }
  return converters.get(dtype) as Converter;
}

function toBytes(value: unknown): Uint8Array | undefined {
  if (value instanceof Uint8Array) return value;
  const isText = typeof value === 'string' || typeof value === 'bigint' || Number.isInteger(value);
  return isText ? Buffer.from(String(value)) : undefined;
}

function toFloat(dtype: NumericDType): Converter {
  const round = dtype === 'float32' ? Math.fround : Number;
  return (value) => {
    if (typeof value !== 'number' && typeof value !== 'bigint' && typeof value !== 'boolean')
      return undefined;
    const number = Number(value);
    const stored = isHalf(dtype) ? toHalfBits(dtype, number) : round(number);
    const fits = Number.isFinite(isHalf(dtype) ? fromHalfBits(dtype, stored) : stored);
    return fits || !Number.isFinite(number) ? stored : undefined;
  };
}

function toInteger(dtype: NumericDType): Converter {
  const [least, greatest] = dtype === 'bool' ? [0n, 1n] : integerRange(dtype);
  const isWide = dtype === 'int64' || dtype === 'uint64';
  return (value) => {
    if (typeof value !== 'bigint' && typeof value !== 'boolean' && !Number.isSafeInteger(value))
      return undefined;
    const integer = typeof value === 'bigint' ? value : Number(value);
    if (integer < least || integer > greatest) return undefined;
    return isWide ? BigInt(integer) : Number(integer);
  };
}

function show(value: unknown): string {
  if (typeof value === 'string') return `the text ${quote(value, 40)}`;
  if (value instanceof Uint8Array) return 'text or binary data';
  return typeof value === 'object' ? 'a date, list or structure' : String(value);
}

/** For a shape that a request states. Only the sizes before a 0 count: `[0,224,224,3]` is no rows at all. */
export function checkEmptyRows(name: string, shape: Shape): void {
  if (!shape.includes(0) || elementCount(shape.slice(0, shape.indexOf(0))) <= LIMITS.emptyRows) return;
  throw new TensorlaneError(
    'too-large',
    `input ${quote(name)} has shape ${formatShape(shape)}, ` +
      `over the limit of ${LIMITS.emptyRows} empty rows. Send fewer at once.`,
  );
}

/** The declared shape of one instance. Old exports declare a scalar where they do not know it. */
export function instanceShape({ shape }: Pick<TensorSpec, 'shape'>): Shape | undefined {
  return shape?.length ? shape.slice(1) : undefined;
}

/** How many values one instance has, if the declared shape fixes that. */
export function instanceSize(spec: Pick<TensorSpec, 'shape'>): number | undefined {
  const shape = instanceShape(spec);
  return shape === undefined || shape.includes(-1) ? undefined : elementCount(shape);
}

/**
 * Gives an instance the declared shape where that leaves no doubt: a flat row is folded, and axes of size 1 come
 * and go. Anything else stays as it is, for the graph to judge.
 */
export function fitShape(shape: Shape, count: number, declared: Shape | undefined): Shape {
  if (declared === undefined || declared.length === shape.length) return shape;
  const sizes = shape.filter((size) => size !== 1);
  const wanted = declared.filter((size) => size !== 1);
  if (sizes.length === wanted.length && wanted.every((size, axis) => size === -1 || size === sizes[axis])) {
    return declared.map((size) => (size === 1 ? 1 : (sizes.shift() as number)));
  }
  const open = declared.filter((size) => size === -1).length;
  const fixed = declared.reduce((product, size) => product * Math.abs(size), 1);
  const folds = sizes.length <= 1 && (open === 0 ? count === fixed : open === 1 && count % fixed === 0);
  return folds ? declared.map((size) => (size === -1 ? count / fixed : size)) : shape;
}
