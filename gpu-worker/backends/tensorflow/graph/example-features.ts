import { dtypeOfNumber } from '../../../tensor/proto/data-types.ts';
import { fromShapeMessage } from '../../../tensor/proto/tensor-proto.ts';
import type { FeatureSpec } from '../../../tensor/signature.ts';
import { elementCount } from '../../../tensor/tensor.ts';
import { dataInputs, type Scope } from './graph.ts';
import type { NodeDef } from './messages.ts';

/** The features that a `ParseExample` or `ParseExampleV2` node reads. */
export function exampleFeatures(node: NodeDef, scope: Scope): FeatureSpec[] {
  const types = (attribute: string): readonly number[] => node.attr[attribute]?.list?.type ?? [];
  const sparse = types('sparse_types');
  const dense = types('Tdense');
  const allTypes = [...sparse, ...dense, ...types('ragged_value_types')];

  // Both take the examples, their names, the keys in the order above, and then a default for each dense key.
  const inputs = dataInputs(node).slice(2);
  const firstDefault = inputs.length - dense.length;
  const keys = inputs.slice(0, firstDefault).flatMap((input) => {
    const constant = scope.constant(input);
    return constant?.dtype === 'string' ? constant.data.map((key) => Buffer.from(key).toString()) : [];
  });
  if (keys.length !== allTypes.length) return [];

  return keys.map((name, index): FeatureSpec => {
    const dtype = dtypeOfNumber(allTypes[index] as number) as FeatureSpec['dtype'];
    const denseShape = node.attr.dense_shapes?.list?.shape[index - sparse.length];
    const shape = denseShape && fromShapeMessage(denseShape);
    if (shape === undefined || shape.includes(-1)) return { name, dtype, required: false };
    const fallback = scope.constant(inputs[firstDefault + index - sparse.length]);
    return { name, dtype, length: elementCount(shape), required: fallback?.data.length === 0 };
  });
}
