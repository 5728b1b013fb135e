/** Operators on a model's tensors, as in `x / 127.5 - 1`, which Keras stores as layers. */
import { quote } from '../../../contracts/errors.ts';
import type { Layer, OpenShape, Tfjs, TfjsTensor } from '../tfjs/library.ts';
import { customLayer } from './added-layers.ts';
import {
  type KerasLayer,
  nameOf,
  numbersIn,
  referencesIn,
  type TensorReference,
  Untranslatable,
} from './architecture.ts';

/** What each of TF.js's operators is stored as. Keras 2 names a TensorFlow function, and Keras 3 a class. */
const OPERATORS = [
  ['add', /^(__operators__\.add|math\.add|Add)$/],
  ['sub', /^(math\.subtract|Subtract)$/],
  ['mul', /^(math\.multiply|Multiply)$/],
  ['div', /^(math\.truediv|math\.divide|TrueDivide|Divide)$/],
] as const;

interface Arithmetic {
  readonly inputs: readonly TensorReference[];
  readonly layer: Layer;
}

/** What computes one call of `stored`, if that is an operator and not a layer. */
export function arithmeticOf(tf: Tfjs, stored: KerasLayer, call: number): Arithmetic | undefined {
  const name = stored.class_name === 'TFOpLambda' ? String(stored.config.function) : stored.class_name;
  const [operator] = OPERATORS.find(([, names]) => names.test(name)) ?? [];
  const operands = operator && operandsOf(stored, stored.inbound_nodes?.[call]);
  // The layers of the same names take one list.
  if (operator === undefined || operands?.length !== 2) return undefined;

  const constants = operands.map(numbersIn);
  const inputs = operands.flatMap((operand) => referencesIn(operand).map(({ reference }) => reference));
  if (inputs.length !== constants.filter((constant) => constant === undefined).length) {
    throw new Untranslatable(`Layer ${quote(nameOf(stored))} has a constant of more than one dimension`);
  }
  const layer = customLayer(tf, {
    outputShape: broadcast,
    compute(tensors) {
      const left = constants[0] ?? tensors[0].toFloat();
      return tf[operator](left, constants[1] ?? (tensors.at(-1) as TfjsTensor).toFloat());
    },
  });
  return { inputs, layer };
}

function operandsOf({ class_name }: KerasLayer, node: unknown): unknown[] | undefined {
  if (class_name !== 'TFOpLambda') return (node as { args?: unknown[] } | undefined)?.args;
  const [name, call, output, keywords] = node as [string, number, unknown, { y?: unknown }?];
  return [name === '_CONSTANT_VALUE' ? output : [name, call, output], keywords?.y];
}

function broadcast(left: OpenShape, right: OpenShape = []): OpenShape {
  const [longer, shorter] = left.length >= right.length ? [left, right] : [right, left];
  return longer.map((size, axis) => {
    const other = shorter[axis - longer.length + shorter.length];
    return size === 1 && other !== undefined ? other : size;
  });
}
