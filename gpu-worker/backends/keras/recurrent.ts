import type { Layer, SymbolicTensor, Tfjs, TfjsTensor } from '../tfjs/library.ts';
import { compositeLayer, customLayer } from './custom-layer.ts';

export interface GruSettings {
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
export function gru(tf: Tfjs, settings: GruSettings): Layer {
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

export interface BidirectionalSettings {
  readonly layer: Layer;
  readonly backwardLayer: Layer;
  readonly returnSequences: boolean;
  readonly mergeMode: 'concat' | 'sum' | 'ave' | 'mul' | null;
}

const MERGES = { concat: 'concatenate', sum: 'add', ave: 'average', mul: 'multiply' } as const;

/** TF.js's own makes the backward half by copying the forward one, which it can do only for its own layers. */
export function bidirectional(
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
