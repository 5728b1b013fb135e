import type { ModelDocs, SignatureDocs, TensorDocs } from '../../../contracts/openapi/model-docs.ts';
import { taskOf } from '../../../contracts/tasks.ts';
import { defaultSignature } from '../../servable/call.ts';
import type { ProcessedSignature } from '../../servable/processing/steps.ts';
import type { Servable } from '../../servable/servable.ts';
import { isSharedInput, type TensorSpec } from '../../tensor/signature.ts';
import { allowsShape, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import { openAiRoutesOf } from '../openai/abilities.ts';
import { findExample } from './candidates.ts';

const described = new WeakMap<Servable, Promise<ModelDocs>>();

/** Says how to call a version. The first call runs it a few times, behind live traffic, to find examples. */
export function describeModel(servable: Servable): Promise<ModelDocs> {
  let docs = described.get(servable);
  if (docs === undefined) {
    docs = describe(servable);
    described.set(servable, docs);
    docs.catch(() => described.delete(servable));
  }
  return docs;
}

async function describe(servable: Servable): Promise<ModelDocs> {
  const { name, version, model } = servable;
  const usual = defaultSignature(servable)?.name;
  const signatures: SignatureDocs[] = [];
  for (const signature of servable.signatures.values()) {
    // TensorFlow lists its own set-up steps as signatures.
    if (signature.name.startsWith('__saved_model_')) continue;
    signatures.push(await describeSignature(servable, signature, signature.name === usual));
  }
  const rank = (signature: SignatureDocs): number => Number(signature.name !== usual);
  signatures.sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, 'en'));
  const tags = model.kind === 'tensor' ? model.tags : [];
  return {
    schemaVersion: 1,
    name,
    version,
    format: model.format,
    task: model.kind === 'generator' ? model.task : taskOf(defaultSignature(servable)),
    openAi: openAiRoutesOf(servable),
    tags,
    defaultSignature: usual,
    signatures,
  };
}

async function describeSignature(
  servable: Servable,
  signature: ProcessedSignature,
  isDefault: boolean,
): Promise<SignatureDocs> {
  const { name, gives, maskNames, parsesExamples, features = [], methodName = '' } = signature;
  const { example, problem, takes, inputs, outputs } = await findExample(servable, signature, isDefault);
  const { defaults = {} } = servable.config;
  const takesExamples = parsesExamples && signature.inputs.length === 1;
  return {
    name,
    inputs: signature.inputs.map((spec) => ({
      ...describeTensor(spec, inputs?.get(spec.name)),
      optional: spec.defaultValue !== undefined || Object.hasOwn(defaults, spec.name) || undefined,
      shared: isSharedInput(signature, spec) || undefined,
    })),
    outputs: signature.outputs
      .filter((spec) => outputs?.has(spec.name) ?? true)
      .map((spec) => describeTensor(spec, outputs?.get(spec.name))),
    task: taskOf(signature),
    takes,
    gives,
    maskNames,
    features: takesExamples ? features : undefined,
    alsoAnswers: takesExamples ? verbOf(methodName, outputs) : undefined,
    stateful: signature.statefulOp !== undefined || undefined,
    example,
    problem,
  };
}

function describeTensor({ name, dtype, shape, holds }: TensorSpec, seen: Tensor | undefined): TensorDocs {
  return {
    name,
    dtype,
    shape,
    holds,
    misdeclared: (shape && seen && !allowsShape(shape, seen.shape)) || undefined,
  };
}

/** A signature may name a method whose output it does not give, so its answer to one example decides. */
function verbOf(methodName: string, outputs: NamedTensors | undefined): SignatureDocs['alsoAnswers'] {
  if (methodName.endsWith('/regress') && outputs?.get('outputs')?.data.length === 1) return 'regress';
  const classes = outputs?.get('scores') ?? outputs?.get('classes');
  return methodName.endsWith('/classify') && classes?.shape.length === 2 ? 'classify' : undefined;
}
