import type { Shape } from '../../tensor/tensor.ts';
import type { Layer, OneOrMany, OpenShape, Tfjs, TfjsTensor, Variable } from '../tfjs/library.ts';

/** A layer as a function. The shapes that it is given are its first input's. */
export interface Recipe {
  /** @default the input's */
  readonly outputShape?: (input: OpenShape) => OneOrMany<OpenShape>;
  /** In Keras's order. */
  readonly weightShapes?: (input: OpenShape) => Shape[];
  /** Decides where its weights stand among those of a nested model. */
  readonly trainable?: boolean;
  compute(inputs: [TfjsTensor, ...TfjsTensor[]], weights: TfjsTensor[]): OneOrMany<TfjsTensor>;
}

export function customLayer(tf: Tfjs, recipe: Recipe): Layer {
  const first = (shapes: OneOrMany<OpenShape>): OpenShape =>
    (Array.isArray(shapes[0]) ? shapes[0] : shapes) as OpenShape;
  let variables: Variable[] = [];

  class Custom extends tf.layers.Layer {
    static readonly className = 'Custom';

    build(shapes: OneOrMany<OpenShape>): void {
      variables = (recipe.weightShapes?.(first(shapes)) ?? []).map((shape, index) =>
        this.addWeight(
          `w${index}`,
          shape,
          'float32',
          tf.initializers.zeros(),
          null,
          recipe.trainable ?? false,
        ),
      );
    }

    computeOutputShape(shapes: OneOrMany<OpenShape>): OneOrMany<OpenShape> {
      return recipe.outputShape?.(first(shapes)) ?? first(shapes);
    }

    call(inputs: OneOrMany<TfjsTensor>): OneOrMany<TfjsTensor> {
      const weights = variables.map((variable) => variable.read());
      return tf.tidy(() => recipe.compute([inputs].flat() as [TfjsTensor], weights));
    }
  }
  return new Custom({});
}

/** One Keras layer as several of TF.js's. Its weights are those of `parts`, in order. */
export function compositeLayer(parts: readonly Layer[], apply: Layer['apply']): Layer {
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

export function inSequence(...parts: Layer[]): Layer {
  return compositeLayer(parts, (inputs) => parts.reduce((flow, part) => part.apply(flow), inputs));
}
