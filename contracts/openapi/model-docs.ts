/** How a model is described to its callers: by the docs routes, the playground and `tensorlane inspect`. */
import type { OpenAiRoute } from '../http/openai.ts';
import type { Task } from '../tasks.ts';

export interface TensorDocs {
  readonly name: string;
  readonly dtype: string;
  /** As the model declares it, with -1 for any size. Absent when even the rank is unknown. */
  readonly shape?: readonly number[];
  /** Callers may leave this input out. */
  readonly optional?: true;
  /** This input is one value for all instances. */
  readonly shared?: true;
  /** Each element of this output is any JSON value. */
  readonly holds?: 'json';
  /** The example shows that the declared shape is not the one to send or expect. */
  readonly misdeclared?: true;
}

/** A feature of a `tf.Example`. */
export interface FeatureDocs {
  readonly name: string;
  readonly dtype: string;
  readonly length?: number;
  readonly required: boolean;
}

export interface ExampleDocs {
  /** A JSON body for `:predict`. */
  readonly body: string;
  /** Which key holds its tensors. `instances` is answered by `predictions`, and `inputs` by `outputs`. */
  readonly form: 'instances' | 'inputs';
  /** Whether the model has answered it. One that changes state is never tried. */
  readonly tried: boolean;
  /** The model's answer, if it is short. */
  readonly reply?: string;
}

export interface SignatureDocs {
  readonly name: string;
  readonly inputs: readonly TensorDocs[];
  readonly outputs: readonly TensorDocs[];
  readonly task?: Task;
  /** What its string inputs hold. With `json`, an instance is any JSON value. */
  readonly takes?: 'image' | 'audio' | 'text' | 'json';
  /** What the server makes of the model's own outputs. */
  readonly gives?: readonly (
    | 'classes'
    | 'embedding'
    | 'score'
    | 'entities'
    | 'boxes'
    | 'mask'
    | 'transcript'
  )[];
  /** The name of each class number in a mask. */
  readonly maskNames?: readonly string[];
  /** Present if an instance is the features of a `tf.Example`. */
  readonly features?: readonly FeatureDocs[];
  /** The route beside `:predict` that it also answers. */
  readonly alsoAnswers?: 'classify' | 'regress';
  readonly stateful?: true;
  readonly example?: ExampleDocs;
  /** Why there is no example, or why it was not tried. */
  readonly problem?: string;
}

/** How to call one version of a model. Workers publish it, and `tensorlane inspect --json` prints it. */
export interface ModelDocs {
  readonly schemaVersion: 1;
  readonly name: string;
  readonly version: number;
  readonly format: string;
  /** What it is for: that of its default signature, or `text-generation`. */
  readonly task?: Task;
  readonly tags: readonly string[];
  /** The one for calls that name none, which comes first. */
  readonly defaultSignature?: string;
  readonly signatures: readonly SignatureDocs[];
  /** The routes of OpenAI's API that it answers, the most usual first. */
  readonly openAi?: readonly OpenAiRoute[];
}

export function modelPath(name: string): string {
  return `/v1/models/${encodeURIComponent(name)}`;
}

/** Where a server gives a model's `ModelDocs`. */
export function docsPath(name: string): string {
  return `/docs/models/${encodeURIComponent(name)}`;
}

/** Whether a request's whole body may be one image, text or other file. */
export function takesRawBody({ takes, inputs }: SignatureDocs): boolean {
  return takes !== undefined && inputs.length === 1;
}

/** In a mask, marks pixels that the model never saw, because they were cropped away. */
export const OUTSIDE_CLASS = 255;

/** The RGB colour of a class in a mask. It steps round the colour wheel by the golden angle, so neighbours differ most. */
export function classColor(index: number): number[] {
  if (index === 0) return [0, 0, 0];
  const hue = (index * 137.508 + 70) / 30;
  return [0, 8, 4].map((offset) => {
    const at = (offset + hue) % 12;
    return Math.round(140 - 100 * Math.max(-1, Math.min(at - 3, 9 - at, 1)));
  });
}
