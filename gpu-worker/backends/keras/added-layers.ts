/** Keras layers that are built here from TF.js's ops. */
import { quote } from '../../../contracts/errors.ts';
import type { Shape } from '../../tensor/tensor.ts';
import type {
  Layer,
  OneOrMany,
  OpenShape,
  SymbolicTensor,
  Tfjs,
  TfjsTensor,
  Variable,
} from '../tfjs/library.ts';
import {
  type KerasLayer,
  nameOf,
  numbersIn,
  referencesIn,
  type TensorReference,
  Untranslatable,
} from './architecture.ts';

type Numbers = number | number[];
type Pair = [number, number];

/** Layers that TF.js lacks, or computes for only some of Keras's settings. They take precedence over `tf.layers`. */
export const ADDED_LAYERS: Readonly<Record<string, (tf: Tfjs, settings: never) => Layer>> = {
  bidirectional,
  conv1d,
  globalAveragePooling1d: globalPooling('mean'),
  globalAveragePooling2d: globalPooling('mean'),
  globalMaxPooling1d: globalPooling('max'),
  globalMaxPooling2d: globalPooling('max'),
  gru,
  normalization,
  rescaling,
  // TF.js takes the second axis, and Keras the last.
  softmax: (tf) => tf.layers.softmax({ axis: -1 }),
  subtract,
  upSampling2d,
  zeroPadding1d,
};

function conv1d(
  tf: Tfjs,
  settings: { padding: string; kernelSize: [number]; dilationRate: [number] },
): Layer {
  if (settings.padding !== 'causal') return tf.layers.conv1d(settings);
  const past = (settings.kernelSize[0] - 1) * settings.dilationRate[0];
  return inSequence(
    zeroPadding1d(tf, { padding: [past, 0] }),
    tf.layers.conv1d({ ...settings, padding: 'valid' }),
  );
}

function globalPooling(reduce: 'mean' | 'max') {
  const pooledAxes = (shape: OpenShape): number[] => [...shape.keys()].slice(1, -1);
  return (tf: Tfjs, { keepdims = false }: { keepdims?: boolean }): Layer =>
    customLayer(tf, {
      outputShape: (shape) => [
        shape[0] ?? null,
        ...(keepdims ? pooledAxes(shape).fill(1) : []),
        shape.at(-1) ?? null,
      ],
      compute: ([x]) => x[reduce](pooledAxes(x.shape), keepdims),
    });
}

interface NormalizationSettings {
  readonly axis: Numbers | null;
  /** Absent where `adapt` found them, and they are weights. */
  readonly mean?: Numbers | null;
  readonly variance?: Numbers | null;
  readonly invert?: boolean;
}

const KERAS_EPSILON = 1e-7;

function normalization(tf: Tfjs, { axis, mean, variance, invert }: NormalizationSettings): Layer {
  const axes = [axis ?? []].flat();
  return customLayer(tf, {
    weightShapes(input) {
      if (axes.some((each) => each !== -1 && each !== input.length - 1)) {
        throw new Untranslatable(`A Normalization layer has axis=${JSON.stringify(axis)}`);
      }
      const shape = axes.map(() => input.at(-1) as number);
      // The third weight counts the samples that `adapt` saw.
      return (mean ?? undefined) === undefined ? [shape, shape, []] : [];
    },
    compute([x], [storedMean, storedVariance]) {
      const centre = storedMean ?? (mean as Numbers);
      const spread = tf.sqrt(storedVariance ?? (variance as Numbers)).maximum(KERAS_EPSILON);
      return invert ? x.toFloat().mul(spread).add(centre) : x.toFloat().sub(centre).div(spread);
    },
  });
}

function rescaling(tf: Tfjs, { scale, offset }: { scale: Numbers; offset: Numbers }): Layer {
  return customLayer(tf, { compute: ([x]) => x.toFloat().mul(scale).add(offset) });
}

function subtract(tf: Tfjs): Layer {
  return customLayer(tf, { compute: ([left, right]) => left.toFloat().sub(right as TfjsTensor) });
}

/** TF.js's bilinear upsampling lines up the pixels' corners, and Keras their centres. */
function upSampling2d(tf: Tfjs, settings: { size: Pair; interpolation?: string }): Layer {
  const { size, interpolation = 'nearest' } = settings;
  if (interpolation === 'nearest') return tf.layers.upSampling2d({ size });
  const enlarged = (shape: OpenShape): OpenShape =>
    shape.map((length, axis) => length && length * (size[axis - 1] ?? 1));
  return customLayer(tf, {
    outputShape: enlarged,
    compute: ([x]) => x.resizeBilinear(enlarged(x.shape).slice(1, 3) as Pair, false, true),
  });
}

function zeroPadding1d(tf: Tfjs, { padding }: { padding: Pair }): Layer {
  const none: Pair = [0, 0];
  return customLayer(tf, {
    outputShape: (shape) =>
      shape.map((length, axis) => (axis === 1 ? length && length + padding[0] + padding[1] : length)),
    compute: ([x]) => x.pad([none, padding, none]),
  });
}

interface GruSettings {
  readonly units: number;
  readonly activation: string;
  readonly recurrentActivation: string;
  readonly useBias: boolean;
  readonly returnSequences: boolean;
  readonly returnState: boolean;
  readonly goBackwards: boolean;
  readonly resetAfter?: boolean;
}

type Gates = [update: TfjsTensor, reset: TfjsTensor, candidate: TfjsTensor];

/** Since TensorFlow 2, Keras applies the reset gate after the recurrent product, and TF.js only before it. */
function gru(tf: Tfjs, settings: GruSettings): Layer {
  if (!settings.resetAfter) return tf.layers.gru(settings);
  const { units, useBias, returnSequences, returnState, goBackwards } = settings;
  const { activation } = tf.layers.activation({ activation: settings.activation });
  const { activation: gate } = tf.layers.activation({ activation: settings.recurrentActivation });

  return customLayer(tf, {
    trainable: true,
    weightShapes: ([, , features]) => [
      [features as number, 3 * units],
      [units, 3 * units],
      ...(useBias ? [[2, 3 * units]] : []),
    ],
    outputShape([batch = null, steps = null]) {
      const output = returnSequences ? [batch, steps, units] : [batch, units];
      return returnState ? [output, [batch, units]] : output;
    },
    compute([x], [kernel, recurrentKernel, bias]) {
      const [inputBias = 0, recurrentBias = 0] = bias?.unstack(0) ?? [];
      const gates = (from: TfjsTensor, weights: TfjsTensor | undefined, offset: TfjsTensor | number): Gates =>
        from
          .matMul(weights as TfjsTensor)
          .add(offset)
          .split(3, 1) as Gates;

      let state = tf.zeros([x.shape[0] as number, units]);
      const states = (goBackwards ? x.unstack(1).reverse() : x.unstack(1)).map((step) => {
        state = tf.tidy(() => {
          const fromInput = gates(step, kernel, inputBias);
          const fromState = gates(state, recurrentKernel, recurrentBias);
          const update = gate.apply(fromInput[0].add(fromState[0]));
          const reset = gate.apply(fromInput[1].add(fromState[1]));
          const candidate = activation.apply(fromInput[2].add(reset.mul(fromState[2])));
          return candidate.add(update.mul(state.sub(candidate)));
        });
        return state;
      });
      const output = returnSequences ? tf.stack(states, 1) : state;
      return returnState ? [output, state.clone()] : output;
    },
  });
}

interface BidirectionalSettings {
  readonly layer: Layer;
  readonly backwardLayer: Layer;
  readonly returnSequences: boolean;
  readonly mergeMode: 'concat' | 'sum' | 'ave' | 'mul' | null;
}

const MERGES = { concat: 'concatenate', sum: 'add', ave: 'average', mul: 'multiply' } as const;

/** TF.js's Bidirectional makes the backward half by copying the forward one, which it can do only for its own layers. */
function bidirectional(
  tf: Tfjs,
  { layer, backwardLayer, returnSequences, mergeMode }: BidirectionalSettings,
): Layer {
  const reverse = customLayer(tf, { compute: ([x]) => x.reverse(1) });
  return compositeLayer([layer, backwardLayer], (inputs) => {
    const [forward, ...forwardStates] = [layer.apply(inputs)].flat() as [SymbolicTensor];
    const [backward, ...backwardStates] = [backwardLayer.apply(inputs)].flat() as [SymbolicTensor];
    const halves = [forward, returnSequences ? reverse.apply(backward) : backward].flat();
    const merged = mergeMode === null ? halves : tf.layers[MERGES[mergeMode]]({}).apply(halves);
    return [merged, forwardStates, backwardStates].flat();
  });
}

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

/** Keras stores the operators of `x / 127.5 - 1` as layers. Gives what computes one call of `stored`, if it is one. */
export function arithmeticOf(tf: Tfjs, stored: KerasLayer, call: number): Arithmetic | undefined {
  const operation = operationOf(stored, call);
  if (operation === undefined) return undefined;
  const { operator, operands } = operation;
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

/** The operator and the two operands of a layer's call, if it is arithmetic on tensors. */
export function operationOf(
  stored: KerasLayer,
  call: number,
): { operator: (typeof OPERATORS)[number][0]; operands: unknown[] } | undefined {
  const name = stored.class_name === 'TFOpLambda' ? String(stored.config.function) : stored.class_name;
  const [operator] = OPERATORS.find(([, names]) => names.test(name)) ?? [];
  const operands = operator && operandsOf(stored, stored.inbound_nodes?.[call]);
  // The layers of the same names take one list.
  return operator && operands?.length === 2 ? { operator, operands } : undefined;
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

type Shapes = [OpenShape, ...OpenShape[]];

/** A layer as a function. */
interface LayerDefinition {
  /** @default the first input's */
  readonly outputShape?: (...inputs: Shapes) => OneOrMany<OpenShape>;
  /** In Keras's order. */
  readonly weightShapes?: (...inputs: Shapes) => Shape[];
  /** Decides where its weights stand among those of a nested model. */
  readonly trainable?: boolean;
  compute(inputs: [TfjsTensor, ...TfjsTensor[]], weights: TfjsTensor[]): OneOrMany<TfjsTensor>;
}

function customLayer(tf: Tfjs, definition: LayerDefinition): Layer {
  const listed = (shapes: OneOrMany<OpenShape>): Shapes =>
    (Array.isArray(shapes[0]) ? shapes : [shapes]) as Shapes;
  let variables: Variable[] = [];

  class Custom extends tf.layers.Layer {
    static readonly className = 'Custom';

    build(shapes: OneOrMany<OpenShape>): void {
      const { weightShapes, trainable = false } = definition;
      variables = (weightShapes?.(...listed(shapes)) ?? []).map((shape, index) =>
        this.addWeight(`w${index}`, shape, 'float32', tf.initializers.zeros(), null, trainable),
      );
    }

    computeOutputShape(shapes: OneOrMany<OpenShape>): OneOrMany<OpenShape> {
      return definition.outputShape?.(...listed(shapes)) ?? listed(shapes)[0];
    }

    call(inputs: OneOrMany<TfjsTensor>): OneOrMany<TfjsTensor> {
      const weights = variables.map((variable) => variable.read());
      return tf.tidy(() => definition.compute([inputs].flat() as [TfjsTensor], weights));
    }
  }
  return new Custom({});
}

/** One Keras layer as several of TF.js's. Its weights are those of `parts`, in order. */
function compositeLayer(parts: readonly Layer[], apply: Layer['apply']): Layer {
  return {
    apply,
    get trainableWeights() {
      return parts.flatMap((part) => part.trainableWeights);
    },
    get nonTrainableWeights() {
      return parts.flatMap((part) => part.nonTrainableWeights);
    },
  };
}

function inSequence(...parts: Layer[]): Layer {
  return compositeLayer(parts, (inputs) => parts.reduce((flow, part) => part.apply(flow), inputs));
}
