/**
 * The one rule for missing values, live and in files. An input that is left out takes its whole default, and a gap
 * within it (an empty cell or a null) takes the default's value for that place.
 */
import { quote } from '../../contracts/errors.ts';
import { type DType, isFloat } from './dtype.ts';
import type { TensorSpec } from './signature.ts';
import { gapOf, isFeature, isUnused } from './table.ts';
import { formatShape, type Shape, type Tensor, zeros } from './tensor.ts';
import {
  convertValues,
  type Element,
  fitShape,
  flattenLists,
  instanceShape,
  instanceSize,
  ValueError,
} from './values.ts';

/** By input, as `model.yaml` states them: one value for every place, or one instance's values. */
export type Defaults = Readonly<Record<string, unknown>>;

type Input = Pick<TensorSpec, 'name' | 'dtype' | 'shape'>;

const WORDS = new Map<string, number | boolean>([
  ['nan', Number.NaN],
  ['inf', Infinity],
  ['-inf', -Infinity],
  ['infinity', Infinity],
  ['-infinity', -Infinity],
  ['true', true],
  ['false', false],
]);

/**
 * Nothing if the default does not fit. It then suits an input of this name in another signature. A table model's
 * feature needs no default for its gaps, but is not left out without one, since that is also how a misspelt name looks.
 */
export function defaultOf(defaults: Defaults | undefined, input: Input): InputDefault | undefined {
  const isStated = defaults !== undefined && Object.hasOwn(defaults, input.name);
  const read = isStated ? readDefault(defaults[input.name], input) : undefined;
  if (read instanceof InputDefault) return read;
  const gap = statedGapOf(input);
  return gap === undefined ? undefined : new InputDefault(gap, input, isUnused(input));
}

/** The defaults, and a table model's missing values, for a reader that knows inputs only by the names in a request. */
export function withGaps(inputs: readonly Input[], defaults: Defaults | undefined): Defaults | undefined {
  const gaps = inputs.filter(isFeature).map((input) => [input.name, statedGapOf(input)]);
  return gaps.length === 0 ? defaults : { ...Object.fromEntries(gaps), ...defaults };
}

function statedGapOf(input: Input): string | undefined {
  if (gapOf(input) === undefined) return undefined;
  return input.dtype === 'string' ? '' : 'NaN';
}

/** The default, or why it does not fit the input. */
export function readDefault(stated: unknown, input: Input): InputDefault | ValueError {
  try {
    return new InputDefault(stated, input);
  } catch (error) {
    if (error instanceof ValueError) return error;
    throw error;
  }
}

/** How to let an input have gaps. It ends a message. */
export function defaultRemedy({ name, dtype }: Input): string {
  const value = dtype === 'string' ? '""' : dtype === 'bool' ? 'false' : isFloat(dtype) ? 'NaN' : '0';
  const key = /^\w+$/.test(name) ? name : quote(name);
  return `give it a value under "defaults" in model.yaml, as in defaults: {${key}: ${value}}`;
}

export class InputDefault {
  private readonly stated: Tensor;
  /** The places where a list has null, and so no default. */
  private readonly required = new Set<number>();

  constructor(
    stated: unknown,
    private readonly input: Input,
    /** Whether it also stands for an input that is left out. */
    private readonly isWhole = true,
  ) {
    const { dtype } = input;
    const { shape, data: written } = flattenLists(stated);
    const values = Array.from(written, (value) => readValue(value, dtype));
    const data = convertValues({ shape, data: values }, dtype, (index) => {
      if (values[index] !== null) throw new ValueError(index, `NaN is not a valid ${dtype}`);
      this.required.add(index);
      return zeros(dtype, []).data[0] as Element;
    });
    const size = instanceSize(input);
    if (data.length > 0 && this.required.size === data.length) throw new ValueError(0, 'it has no value');
    if (shape.length > 0 && size !== undefined && size !== data.length)
      throw new ValueError(0, `it has ${data.length} value(s), and one instance has ${size}`);
    this.stated = { dtype, shape, data } as Tensor;
  }

  /** The value for one place in an instance of `count` values, if there is one. */
  at(index: number, count: number): Element | undefined {
    const { shape, data } = this.stated;
    if (shape.length === 0) return data[0];
    if (count === data.length) return this.required.has(index) ? undefined : data[index];
    throw new ValueError(
      index,
      `a value is missing among ${count}, and the default of ${quote(this.input.name)} has shape ` +
        `${formatShape(shape)}. Make that default one value, which fills any gap`,
    );
  }

  /** One whole instance, if every place has a default. One value for an input of one value gets no axes. */
  instance(): Tensor | undefined {
    const { dtype, shape, data } = this.stated;
    const [declared, size] = [instanceShape(this.input), instanceSize(this.input)];
    if (this.required.size > 0 || !this.isWhole) return undefined;
    if (shape.length > 0 || size === undefined)
      return { ...this.stated, shape: fitShape(shape, data.length, declared) };
    if (size === 1) return this.stated;
    const filled = zeros(dtype, declared as Shape);
    (filled.data as Element[]).fill(data[0] as Element);
    return filled;
  }
}

/** Text may spell a number, as a folder's name does. A number never stands for text: `007` has lost its zeros. */
function readValue(value: unknown, dtype: DType): unknown {
  if (value === null) return value;
  if (dtype === 'string') {
    if (typeof value !== 'object' && typeof value !== 'string')
      throw new ValueError(0, `${value} is not text. Put it in quotes`);
    const { b64 } = value as { b64?: unknown };
    return typeof b64 === 'string' ? Buffer.from(b64, 'base64') : value;
  }
  if (typeof value !== 'string') return value;
  if (/^-?\d+$/.test(value)) return BigInt(value);
  if (/^-?\d*\.?\d+(e[+-]?\d+)?$/i.test(value)) return Number(value);
  return WORDS.get(value.toLowerCase()) ?? value;
}
