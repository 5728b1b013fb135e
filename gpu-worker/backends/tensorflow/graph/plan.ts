import type { Shape, Tensor } from '../../../tensor/tensor.ts';
import type { Traits } from './traits.ts';

/** An input or output as the file states it. The loaded graph supplies what the file leaves out. */
export interface Endpoint {
  readonly name: string;
  /** `node:index`. Absent for a sparse or ragged output. */
  readonly tensor?: string;
  /** Absent where nothing is stated, and `'any'` where any rank is. */
  readonly shape?: Shape | 'any';
  readonly defaultValue?: Tensor;
  /** Whether the graph holds a value for it, as for a `PlaceholderWithDefault`. */
  readonly hasOwnDefault?: boolean;
}

export interface SignaturePlan extends Traits {
  readonly name: string;
  readonly methodName?: string;
  readonly inputs: readonly Endpoint[];
  readonly optionalInputs?: readonly Endpoint[];
  readonly outputs: readonly Endpoint[];
}

/** What a model's file says about loading and calling it. Plain data, since it crosses between threads. */
export interface GraphPlan {
  readonly tags: readonly string[];
  readonly ops: readonly string[];
  readonly signatures: readonly SignaturePlan[];
  readonly signatureDefs: ReadonlyMap<string, Uint8Array>;
  readonly hasVariables: boolean;
  readonly assets: readonly { readonly tensor: string; readonly filename: string }[];
  /** Ops that fill tables, and that TensorFlow's own loader would not run. */
  readonly initializers: readonly string[];
  /** For the log: each guess that was made where the file does not say. */
  readonly assumptions: readonly string[];
}

export interface PlanRequest {
  readonly format: 'savedmodel' | 'graphdef';
  readonly file: string;
  readonly tags?: readonly string[];
  /** For a GraphDef, the tensors that its config names. */
  readonly declared?: { readonly inputs: readonly Endpoint[]; readonly outputs: readonly Endpoint[] };
}

/** `node` is short for `node:0`. */
export function fullName(tensor: string): string {
  return /:\d+$/.test(tensor) ? tensor : `${tensor}:0`;
}
