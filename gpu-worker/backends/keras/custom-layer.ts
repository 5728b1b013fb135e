import type { Shape } from '../../tensor/tensor.ts';
import type { Layer, OneOrMany, OpenShape, Tfjs, TfjsTensor, Variable } from '../tfjs/library.ts';

type Shapes = [OpenShape, ...OpenShape[]];

/** A layer as a function. */
export interface Recipe {
  /** @default the first input's */
  readonly outputShape?: (...inputs: Shapes) => OneOrMany<OpenShape>;
  /** In Keras's order. */
  readonly weightShapes?: (...inputs: Shapes) => Shape[];
  /** Decides where its weights stand among those of a nested model. */
  readonly trainable?: boolean;
  compute(inputs: [TfjsTensor, ...TfjsTensor[]], weights: TfjsTensor[]): OneOrMany<TfjsTensor>;
}

export function customLayer(tf: Tfjs, recipe: Recipe): Layer {
  const listed = (shapes: OneOrMany<OpenShape>): Shapes =>
    (Array.isArray(shapes[0]) ? shapes : [shapes]) as Shapes;
  let variables: Variable[] = [];

  class Custom extends tf.layers.Layer {
    static readonly className = 'Custom';

    build(shapes: OneOrMany<OpenShape>): void {
      variables = (recipe.weightShapes?.(...listed(shapes)) ?? []).map((shape, index) =>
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
      return recipe.outputShape?.(...listed(shapes)) ?? listed(shapes)[0];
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
