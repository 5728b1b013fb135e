import { type DType, isFloat } from './dtype.ts';
import { encodeExample, type Features } from './proto/example.ts';
import { type FeatureSpec, isSharedInput, type Signature, type TensorSpec } from './signature.ts';
import { isFeature, type TableInput } from './table.ts';
import { elementCount, fromNumbers, type NamedTensors, type Shape, type Tensor } from './tensor.ts';

export interface SampleOptions {
  /** The size of each free dimension after the first. @default 4 */
  readonly freeSize?: number;
  /** Integers run from 0 to this. Token ids and indices accept only small ones. @default 1 */
  readonly greatestInteger?: number;
  /** Floats run from the first to the second. @default [0, 1] */
  readonly floatRange?: readonly [number, number];
  /** What a string holds. @default 'words' */
  readonly strings?: 'words' | 'digits';
  readonly seed?: number;
}

const WORDS: readonly string[] = ['hello', 'a', 'small', 'red', 'model', 'server', 'is', 'wonderful'];

/** Made-up inputs of the declared types and shapes, the same on every call. A graph may still refuse them. */
export function sampleInputs(signature: Signature, rows = 1, options: SampleOptions = {}): NamedTensors {
  const random = seededRandom(options.seed ?? 0);
  const sample = (spec: TensorSpec): Tensor => {
    if (spec.exampleBase64) return exampleRows(spec, spec.exampleBase64, rows);
    const shape = spec.shape?.map((size, axis) =>
      size >= 0 ? size : axis === 0 ? rows : (options.freeSize ?? 4),
    ) ?? [rows];
    if (isFeature(spec)) return sampleRows(spec, shape[0] as number, random);
    if (isSharedInput(signature, spec))
      return spec.defaultValue ?? sampleTensor(spec.dtype, shape, () => 0.4, {});
    if (spec.dtype !== 'string' || !signature.parsesExamples)
      return sampleTensor(spec.dtype, shape, random, options);
    const example = (): Uint8Array =>
      encodeExample(sampleFeatures(signature.features ?? [], options, random));
    return { dtype: 'string', shape, data: Array.from({ length: elementCount(shape) }, example) };
  };
  return new Map(signature.inputs.map((spec) => [spec.name, sample(spec)]));
}

/** Made-up values for the features of one `tf.Example`. */
export function sampleFeatures(
  features: readonly FeatureSpec[],
  options: SampleOptions = {},
  random: () => number = seededRandom(0),
): Features {
  return new Map(
    features.map(({ name, dtype, length = 1 }) => [name, sampleTensor(dtype, [length], random, options)]),
  );
}

function exampleRows({ shape }: TensorSpec, example: readonly string[], rows: number): Tensor {
  const row = example.map((element) => Buffer.from(element, 'base64'));
  const data = new Array<Buffer[]>(rows).fill(row).flat();
  return { dtype: 'string', shape: shape?.length === 2 ? [rows, row.length] : [rows], data };
}

/** A table model says which values it accepts, since it may refuse a category that it has not seen. */
function sampleRows(
  { dtype, shape: declared = [], samples }: TableInput,
  rows: number,
  random: () => number,
): Tensor {
  const values = Array.from({ length: rows }, () => samples[Math.floor(random() * samples.length)]).flat();
  const shape = declared.length === 1 ? [rows] : [rows, values.length / rows];
  if (dtype !== 'string') return fromNumbers(dtype, shape, values as number[]);
  return { dtype, shape, data: values.map((value) => Buffer.from(String(value))) };
}

function sampleTensor(dtype: DType, shape: Shape, random: () => number, options: SampleOptions): Tensor {
  const { greatestInteger = 1, floatRange: [least, greatest] = [0, 1], strings = 'words' } = options;
  const below = (limit: number): number => Math.floor(random() * limit);
  const length = elementCount(shape);
  if (dtype === 'string') {
    const words = (): string =>
      Array.from({ length: 1 + below(5) }, () => WORDS[below(WORDS.length)]).join(' ');
    const text = (): Buffer => Buffer.from(strings === 'words' ? words() : String(below(100)));
    return { dtype, shape, data: Array.from({ length }, text) };
  }
  // Two decimals keep a printed sample short.
  const number = isFloat(dtype)
    ? (): number => least + (below(101) / 100) * (greatest - least)
    : (): number => below((dtype === 'bool' ? 1 : greatestInteger) + 1);
  return fromNumbers(dtype, shape, new Float64Array(length).map(number));
}

/** Numbers from 0 up to 1, by a linear congruence. */
export function seededRandom(seed: number): () => number {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return () => {
    state = Math.imul(state, 1664525) + 1013904223;
    return (state >>> 0) / 2 ** 32;
  };
}
