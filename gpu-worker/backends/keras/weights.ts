import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { formatShape, type Shape, sameShape } from '../../tensor/tensor.ts';
import type { Tfjs, Variable } from '../tfjs/library.ts';
import { type KerasLayer, leavesOf, nameOf } from './architecture.ts';
import type { Network } from './network.ts';

export interface StoredWeight {
  readonly shape: Shape;
  readonly values: ArrayLike<number>;
}

/** Layers that together cover a model, each with its weights in Keras's order. */
export type StoredWeights = Iterable<readonly [KerasLayer, readonly StoredWeight[]]>;

/** Keras matches weights by position and not by name, and so does this. */
export function assignWeights(tf: Tfjs, { layers }: Network, stored: StoredWeights): void {
  for (const [layer, weights] of stored) {
    const variables = variablesOf(layer, layers);
    if (
      variables.length !== weights.length ||
      !variables.every(({ shape }, index) => sameShape(shape, weights[index]?.shape ?? []))
    ) {
      throw new TensorlaneError(
        'invalid',
        `Layer ${quote(nameOf(layer))} needs weights of shape ${formatShapes(variables)}, but the file has ${formatShapes(weights)}.`,
      );
    }
    for (const [index, { shape, values }] of weights.entries()) {
      const tensor = tf.tensor(new Float32Array(values), shape, 'float32');
      variables[index]?.write(tensor);
      tf.dispose(tensor);
    }
  }
}

/** A nested model stores what is being trained first, then the rest. A frozen layer is all of the second kind. */
function variablesOf(layer: KerasLayer, layers: Network['layers']): Variable[] {
  const trained: Variable[] = [];
  const fixed: Variable[] = [];
  for (const leaf of leavesOf(layer)) {
    const { trainableWeights = [], nonTrainableWeights = [] } = layers.get(leaf) ?? {};
    (leaf.config.trainable === false ? fixed : trained).push(...trainableWeights);
    fixed.push(...nonTrainableWeights);
  }
  return [...trained, ...fixed];
}

function formatShapes(weights: readonly { readonly shape: Shape }[]): string {
  return weights.map(({ shape }) => formatShape(shape)).join(' ') || 'none';
}
