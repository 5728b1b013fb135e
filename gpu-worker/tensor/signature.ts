import type { DType } from './dtype.ts';
import { formatShape, type Shape, type Tensor } from './tensor.ts';

export const DEFAULT_SIGNATURE = 'serving_default';

export interface TensorSpec {
  /** What callers call it. */
  readonly name: string;
  readonly dtype: DType;
  /** As the model declares it, with -1 for any size. Absent when even the rank is unknown. */
  readonly shape?: Shape;
  /** What the runtime calls it, where that differs. */
  readonly graphName?: string;
  /** Stands in when a caller leaves this input out. */
  readonly defaultValue?: Tensor;
}

/** One way to call a model. */
export interface Signature {
  readonly name: string;
  readonly inputs: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  /** TensorFlow Serving's `method_name`. */
  readonly methodName?: string;
  /** The op through which a run changes state, if any. Such a signature is never batched, probed or replayed. */
  readonly statefulOp?: string;
  /** An op through which one row may depend on another, if the backend found one in the graph. */
  readonly rowMixingOp?: string;
  /** Whether a string input is parsed as `tf.Example`. */
  readonly parsesExamples?: boolean;
  /** Why it cannot be called, as when an input is a sparse tensor. */
  readonly unsupported?: string;
}

/** For messages: `"x" float32 [-1,3], "k" int32 []`. */
export function formatSpecs(specs: readonly TensorSpec[]): string {
  const each = specs.map(
    ({ name, dtype, shape }) => `${JSON.stringify(name)} ${dtype} ${formatShape(shape)}`,
  );
  return each.join(', ') || 'nothing';
}
