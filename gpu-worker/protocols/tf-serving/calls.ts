/** The gRPC API's inference calls, from decoded messages. Warm-up records hold the same messages. */
import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { chooseSignature } from '../../servable/choose-signature.ts';
import type { InferenceCall, Servable } from '../../servable/servable.ts';
import { repaymentOf } from '../../tensor/loans.ts';
import { classify, type ExampleCall, exampleSignature, type Method, regress } from './examples.ts';
import {
  encodePredictResponse,
  fromSpecMessage,
  type ModelSpec,
  type ModelSpecMessage,
  type PredictRequest,
  toSpecMessage,
} from './messages.ts';
import { servingSchema } from './schema.ts';

export type CallOptions = Pick<InferenceCall, 'signal' | 'uncounted'>;

interface InputMessage {
  readonly example_list?: { readonly examples: readonly object[] } | null;
  readonly example_list_with_context?: {
    readonly examples: readonly object[];
    readonly context: object | null;
  } | null;
}

export interface ExamplesRequest {
  readonly model_spec: ModelSpecMessage | null;
  readonly input: InputMessage | null;
}

export interface MultiInferenceRequest {
  readonly tasks: readonly { readonly model_spec: ModelSpecMessage | null; readonly method_name: string }[];
  readonly input: InputMessage | null;
}

const EXAMPLE = servingSchema.lookupType('tensorflow.Example');
const METHODS: ReadonlyMap<string, Method> = new Map([
  ['tensorflow/serving/classify', 'classify'],
  ['tensorflow/serving/regress', 'regress'],
]);

/** Returns a serialized `PredictResponse`. */
export async function callPredict(
  servable: Servable,
  { spec, inputs, outputFilter }: PredictRequest,
  options: CallOptions & { readonly asContent?: boolean },
): Promise<Uint8Array> {
  const signature = chooseSignature(servable, spec.signature);
  const { signal, uncounted, asContent } = options;
  const outputs = await servable.infer({ signature, inputs, outputs: outputFilter, signal, uncounted });
  const response = encodePredictResponse(answeredBy(servable, signature.name), outputs, asContent);
  repaymentOf(outputs)?.();
  return response;
}

/** Returns a `ClassificationResponse` or a `RegressionResponse`. */
export async function callExamples(
  servable: Servable,
  method: Method,
  { model_spec, input }: ExamplesRequest,
  options: CallOptions,
): Promise<{ model_spec: ModelSpecMessage; result: object }> {
  const signature = exampleSignature(servable, method, fromSpecMessage(model_spec).signature);
  const call: ExampleCall = { ...options, signature, examples: serializeExamples(input) };
  const result =
    method === 'classify'
      ? await classificationResult(servable, call)
      : {
          regressions: Array.from((await regress(servable, call)).data as Float32Array, (value) => ({
            value,
          })),
        };
  return { model_spec: toSpecMessage(answeredBy(servable, signature.name)), result };
}

/** The one model that the tasks name. */
export function specOfTasks({ tasks }: MultiInferenceRequest): ModelSpec {
  const specs = tasks.map((task) => fromSpecMessage(task.model_spec));
  const [first] = specs;
  if (first === undefined) throw invalid('Inference request is empty: "tasks" needs at least one task.');
  if (specs.some(({ name }) => name !== first.name)) {
    throw invalid('All ModelSpecs in a MultiInferenceRequest must access the same model name.');
  }
  if (new Set(specs.map(({ signature }) => signature)).size < specs.length) {
    throw invalid('Duplicate evaluation of signature: each task must name a different one.');
  }
  return first;
}

/** Returns a `MultiInferenceResponse`. */
export async function callMultiInference(
  servable: Servable,
  { tasks, input }: MultiInferenceRequest,
  options: CallOptions,
): Promise<object> {
  const results: object[] = [];
  for (const task of tasks) {
    const method = METHODS.get(task.method_name);
    if (method === undefined) {
      const known = [...METHODS.keys()].join(' and ');
      throw new TensorlaneError(
        'unsupported',
        `Unsupported signature method_name: ${quote(task.method_name)}. There are ${known}.`,
      );
    }
    const { model_spec, result } = await callExamples(
      servable,
      method,
      { model_spec: task.model_spec, input },
      options,
    );
    results.push({
      model_spec,
      [method === 'classify' ? 'classification_result' : 'regression_result']: result,
    });
  }
  return { results };
}

function answeredBy({ name, version }: Servable, signature: string): ModelSpec {
  return { name, version, signature };
}

/** Joined messages merge, so the context's features come first and an example's own replace them. */
function serializeExamples(input: InputMessage | null): Uint8Array[] {
  const withContext = input?.example_list_with_context;
  const context = EXAMPLE.encode(withContext?.context ?? {}).finish();
  const examples = (withContext ?? input?.example_list)?.examples ?? [];
  return examples.map((example) => Buffer.concat([context, EXAMPLE.encode(example).finish()]));
}

async function classificationResult(servable: Servable, call: ExampleCall): Promise<object> {
  const { classCount, labels, scores } = await classify(servable, call);
  const classAt = (index: number): object => ({
    label: Buffer.from(labels?.data[index] ?? '').toString(),
    score: scores?.data[index],
  });
  return {
    classifications: call.examples.map((_, row) => ({
      classes: Array.from({ length: classCount }, (_, column) => classAt(row * classCount + column)),
    })),
  };
}
