import type { SignatureDocs } from '../../contracts/openapi/model-docs.ts';
import type { DType } from './dtype.ts';
import { formatShape, type Shape, type Tensor, zeros } from './tensor.ts';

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
  /** For a string input, the elements of one row that the model accepts, where its backend knows of one. */
  readonly exampleBase64?: readonly string[];
  /** For a string output, says that each element is JSON text on one line. */
  readonly holds?: 'json';
}

/** A feature that the graph parses out of a `tf.Example`. */
export interface FeatureSpec {
  readonly name: string;
  readonly dtype: 'float32' | 'int64' | 'string';
  /** How many values it must have. Absent when any number will do. */
  readonly length?: number;
  readonly required: boolean;
}

/** The least and the greatest value, both allowed. */
export type IntegerRange = readonly [least: number, greatest: number];

/** A finished answer, whose outputs have the same names and shapes whichever runtime computes them. */
export type AnswerKind = NonNullable<SignatureDocs['gives']>[number];

/** How many tokens the model read of each text, special ones included. */
export const TOKEN_COUNT_OUTPUT: TensorSpec = { name: 'token_count', dtype: 'int32', shape: [-1] };

/** One way to call a model. */
export interface Signature {
  readonly name: string;
  readonly inputs: readonly TensorSpec[];
  /**
   * Inputs that a call may add by name, and that the graph does without otherwise. They are apart from `inputs`, so that
   * a model with one input that it needs is still called with a bare value.
   */
  readonly optionalInputs?: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  /** Outputs that a call gets only by naming them. */
  readonly optionalOutputs?: readonly TensorSpec[];
  /** TensorFlow Serving's `method_name`. */
  readonly methodName?: string;
  /** The op through which a run changes state, if any. Such a signature is never batched, probed or replayed. */
  readonly statefulOp?: string;
  /** An op through which one row may depend on another, if the backend found one in the graph. */
  readonly rowMixingOp?: string;
  /** By input, the values that the graph takes, where its runtime would not refuse others. */
  readonly inputRanges?: ReadonlyMap<string, IntegerRange>;
  /** Whether a string input is parsed as `tf.Example`. */
  readonly parsesExamples?: boolean;
  /** What it parses out of each example, as far as the graph shows. */
  readonly features?: readonly FeatureSpec[];
  /** Where this signature takes images or text that the server prepares, the model's own, which takes tensors. */
  readonly raw?: Signature;
  /** What its one string input holds, where that is known. For `json`, see json/instances.ts. */
  readonly takes?: 'image' | 'audio' | 'text' | 'json';
  /** The finished answers that its outputs are, where it does not give a model's bare tensors. */
  readonly gives?: readonly AnswerKind[];
  /** What it does, by Hugging Face's name for the task, where its backend says. `taskOf` also knows the others. */
  readonly task?: string;
  /** Whether a call runs the owner's own code, which is never given made-up inputs. */
  readonly runsUserCode?: boolean;
  /** Whether it reads a request's id and parameters. A call that brings those is never joined with another. */
  readonly takesDetails?: boolean;
  /** The most rows that one run takes, where the model has such a limit. */
  readonly maxRows?: number;
  /** Why it cannot be called, as when an input is a sequence. */
  readonly unsupported?: string;
}

/**
 * Whether an input is one value for all rows, as a dropout rate is. Where every input is declared a scalar,
 * none is: old exports declare so what they do not know.
 */
export function isSharedInput({ inputs }: Signature, input: TensorSpec): boolean {
  return input.shape?.length === 0 && inputs.some((other) => other.shape?.length !== 0);
}

/** The signature as a call with these names sees it, with the optional inputs among them as inputs like the rest. */
export function withInputsNamed(signature: Signature, names: Iterable<string>): Signature {
  const named = new Set(names);
  const added = signature.optionalInputs?.filter(({ name }) => named.has(name)) ?? [];
  return added.length === 0 ? signature : { ...signature, inputs: [...signature.inputs, ...added] };
}

/** For messages: `"x" float32 [-1,3], "k" int32 []`. */
export function formatSpecs(specs: readonly TensorSpec[]): string {
  const each = specs.map(
    ({ name, dtype, shape }) => `${JSON.stringify(name)} ${dtype} ${formatShape(shape)}`,
  );
  return each.join(', ') || 'nothing';
}

/** For a model that parses `tf.Example`, a signature whose inputs are the features that it parses. */
export function featureSignature(signature: Signature): Signature | undefined {
  if (!signature.features?.length || signature.inputs.length !== 1) return undefined;
  const inputs = signature.features.map(({ name, dtype, length = -1, required }) => ({
    name,
    dtype,
    shape: [-1, length],
    defaultValue: required ? undefined : zeros(dtype, [0]),
  }));
  return { ...signature, inputs };
}

/** All that a caller may name: the signature's inputs, the model's own, and the features that it parses. */
export function everyInput(signature: Signature): TensorSpec[] {
  return [signature, signature.raw, featureSignature(signature)].flatMap((side) => side?.inputs ?? []);
}
