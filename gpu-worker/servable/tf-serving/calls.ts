/** TensorFlow Serving's predict, classify and regress, from decoded requests. Warm-up records hold the same ones. */
import { invalid, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import {
  encodePredictResponse,
  fromSpecMessage,
  type ModelSpec,
  type ModelSpecMessage,
  type PredictRequest,
  servingSchema,
  toSpecMessage,
} from '../../tensor/proto/serving.ts';
import { DEFAULT_SIGNATURE, formatSpecs, type Signature } from '../../tensor/signature.ts';
import {
  formatShape,
  type NamedTensors,
  type NumericTensor,
  type StringTensor,
} from '../../tensor/tensor.ts';
import { type Caller, chooseSignature, defaultSignature, type ModelInterface } from '../call.ts';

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
  caller: Caller,
  { spec, inputs, outputFilter }: PredictRequest,
  asContent?: boolean,
): Promise<Uint8Array> {
  const signature = chooseSignature(caller.servable, spec.signature);
  const outputs = await caller.infer({ signature, inputs, outputs: outputFilter });
  return encodePredictResponse(answeredBy(caller.servable, signature.name), outputs, asContent);
}

/** Returns a `ClassificationResponse` or a `RegressionResponse`. */
export async function callExamples(
  caller: Caller,
  method: Method,
  { model_spec, input }: ExamplesRequest,
): Promise<{ model_spec: ModelSpecMessage; result: object }> {
  const { servable } = caller;
  const signature = exampleSignature(servable, method, fromSpecMessage(model_spec).signature);
  const call: ExampleCall = { signature, examples: serializeExamples(input) };
  const result = await (method === 'classify' ? classificationResult : regressionResult)(caller, call);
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
  caller: Caller,
  { tasks, input }: MultiInferenceRequest,
): Promise<object> {
  const results: object[] = [];
  for (const task of tasks) {
    const method = METHODS.get(task.method_name);
    if (method === undefined) {
      const problem = `Unsupported signature method_name: ${quote(task.method_name)}`;
      throw new TensorlaneError('unsupported', `${problem}. There are ${[...METHODS.keys()].join(' and ')}.`);
    }
    const { model_spec, result } = await callExamples(caller, method, { model_spec: task.model_spec, input });
    const field = method === 'classify' ? 'classification_result' : 'regression_result';
    results.push({ model_spec, [field]: result });
  }
  return { results };
}

function answeredBy({ name, version }: ModelInterface, signature: string): ModelSpec {
  return { name, version, signature };
}

/** Joined messages merge, so the context's features come first and an example's own replace them. */
function serializeExamples(input: InputMessage | null): Uint8Array[] {
  const withContext = input?.example_list_with_context;
  const context = EXAMPLE.encode(withContext?.context ?? {}).finish();
  const examples = (withContext ?? input?.example_list)?.examples ?? [];
  return examples.map((example) => Buffer.concat([context, EXAMPLE.encode(example).finish()]));
}

async function classificationResult(caller: Caller, call: ExampleCall): Promise<object> {
  const { classCount, labels, scores } = await classify(caller, call);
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

async function regressionResult(caller: Caller, call: ExampleCall): Promise<object> {
  const { data } = await regress(caller, call);
  return { regressions: Array.from(data as Float32Array, (value) => ({ value })) };
}

/** The two calls whose input is a list of `tf.Example`. */
export type Method = 'classify' | 'regress';

export interface ExampleCall {
  readonly signature: Signature;
  /** Serialized. */
  readonly examples: readonly Uint8Array[];
}

/** Each is [examples, classes]. A model gives one or both. */
export interface Classification {
  readonly classCount: number;
  readonly labels?: StringTensor;
  readonly scores?: NumericTensor;
}

const OUTPUTS = {
  classify: { classes: 'string', scores: 'float32' },
  regress: { outputs: 'float32' },
} as const;

export function exampleSignature(servable: ModelInterface, method: Method, name?: string): Signature {
  const signature = name ? servable.signatures.get(name) : defaultSignature(servable);
  if (signature !== undefined && fits(signature, method)) return signature;

  const fitting = [...servable.signatures.values()]
    .filter((each) => fits(each, method))
    .map((each) => each.name);
  const problem =
    signature === undefined
      ? `No signature was found with the name: ${quote(name || DEFAULT_SIGNATURE).slice(1, -1)}.`
      : `Signature ${quote(signature.name)} takes ${formatSpecs(signature.inputs)} and gives ${formatSpecs(signature.outputs)}, ` +
        `but ${method} needs one string input, and outputs among ${quoteAll(Object.keys(OUTPUTS[method]))}.`;
  const remedy =
    fitting.length > 0 ? `Name one of ${quoteAll(fitting)} as "signature_name".` : 'Call predict instead.';
  throw invalid(`${problem} ${remedy}`);
}

export async function classify(caller: Caller, call: ExampleCall): Promise<Classification> {
  const outputs = await run(caller, 'classify', call);
  const shapes = [...outputs.values()].map(({ shape }) => shape);
  const classCount = shapes[0]?.[1] ?? 0;
  if (shapes.some((shape) => shape.join() !== `${call.examples.length},${classCount}`)) {
    throw invalid(
      `The model gave ${shapes.map(formatShape).join(' and ')}, but classify needs [${call.examples.length},classes].`,
    );
  }
  const labels = outputs.get('classes') as StringTensor;
  return { classCount, labels, scores: outputs.get('scores') as NumericTensor };
}

/** One value for each example. */
export async function regress(caller: Caller, call: ExampleCall): Promise<NumericTensor> {
  const values = (await run(caller, 'regress', call)).get('outputs') as NumericTensor;
  const count = call.examples.length;
  if (values.shape[0] === count && values.data.length === count) return values;
  throw invalid(`The model gave ${formatShape(values.shape)}, but regress needs [${count}] or [${count},1].`);
}

function run(caller: Caller, method: Method, { examples, ...call }: ExampleCall): Promise<NamedTensors> {
  if (examples.length === 0) throw invalid('"examples" is missing or empty. Send at least one.');
  const input = call.signature.inputs[0]?.name as string;
  const inputs = new Map<string, StringTensor>();
  inputs.set(input, { dtype: 'string', shape: [examples.length], data: examples });
  return caller.infer({ ...call, inputs, outputs: outputsFor(call.signature, method) });
}

function fits(signature: Signature, method: Method): boolean {
  const [input, second] = signature.inputs;
  return input?.dtype === 'string' && second === undefined && outputsFor(signature, method).length > 0;
}

function outputsFor({ outputs }: Signature, method: Method): string[] {
  const wanted: Readonly<Record<string, string>> = OUTPUTS[method];
  return outputs.filter(({ name, dtype }) => wanted[name] === dtype).map(({ name }) => name);
}
