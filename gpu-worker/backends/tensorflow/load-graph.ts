import { join } from 'node:path';
import { kindOf, messageOf, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { dtypeOfNumber } from '../../tensor/proto/data-types.ts';
import { type Signature, type TensorSpec, withInputsNamed } from '../../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import type { LoadOptions, TensorModel } from '../backend.ts';
import { GPU_RUNS_AT_ONCE } from '../runs-at-once.ts';
import type { CApi } from './c-api.ts';
import { provideOps } from './custom-ops.ts';
import type { Endpoint, GraphPlan, SignaturePlan } from './graph/plan.ts';
import { checkGpu } from './known-graph.ts';
import { reportCpuOps } from './placement.ts';
import { type RunRequest, Session, type SessionOpener } from './session.ts';
import { planThreads, sessionConfig } from './session-config.ts';

/** The graphs that a run reports hold the constants too, and no message may pass 2 GiB. */
const MAX_REPORTED_BYTES = 2 ** 30;

export interface GraphSource {
  readonly format: 'savedmodel' | 'graphdef';
  readonly path: string;
  readonly plan: GraphPlan;
  /** The size of the graph and its weights. */
  readonly bytes: number;
  readonly open: SessionOpener;
}

export type { TensorModel as TensorFlowModel }; // SHIM

/** What a SavedModel and a frozen graph have in common, once their files are read. */
export async function loadGraph(api: CApi, source: GraphSource, options: LoadOptions): Promise<TensorModel> {
  const { plan } = source;
  const { gpu } = options;
  if (gpu !== undefined) await checkGpu(api, gpu);
  await provideOps(api, plan.ops, options);
  const threadPlan = planThreads(source.bytes, options.threads);
  const session = await Session.open(api, sessionConfig(threadPlan, gpu), source.open, gpu !== undefined);

  /** For the first run that succeeds on a GPU, which is the trial at load. */
  let onMetadata: RunRequest['onMetadata'];
  if (gpu !== undefined && source.bytes < MAX_REPORTED_BYTES) {
    onMetadata = (metadata) => {
      onMetadata = undefined;
      reportCpuOps(metadata, options.log);
    };
  }

  async function explainFailure(cause: unknown): Promise<never> {
    // cuDNN also fails on shapes that it cannot take. The check tells those from a ruined context.
    if (gpu !== undefined && kindOf(cause) === 'device') await checkGpu(api, gpu).catch(() => {});
    return explainLostVariable(cause, source);
  }

  try {
    await fillTables(session, source);
    const signatures = await Promise.all(
      plan.signatures.map((signature) => resolveSignature(session, signature, options)),
    );
    for (const assumption of plan.assumptions) options.log.info(`${source.path}: ${assumption}`);
    return {
      kind: 'tensor',
      format: source.format,
      device: gpu === undefined ? 'CPU' : `GPU${gpu.precision === 'fp16' ? ' (fp16)' : ''}`,
      tags: plan.tags,
      signatures: new Map(signatures.map((signature) => [signature.name, signature])),
      signatureDefs: plan.signatureDefs,
      concurrency: gpu === undefined ? threadPlan.concurrency : GPU_RUNS_AT_ONCE,
      run: (signature, inputs, outputs) =>
        runSignature(session, signature, inputs, outputs, onMetadata).catch(explainFailure),
      close: () => session.close(),
    };
  } catch (error) {
    await session.close();
    throw error;
  }
}

async function fillTables(
  session: Session,
  { path, plan: { assets, initializers } }: GraphSource,
): Promise<void> {
  if (initializers.length === 0) return;
  await session.run({
    feeds: assets.map(({ tensor }) => tensor),
    values: assets.map(({ filename }) => ({
      dtype: 'string',
      shape: [],
      data: [Buffer.from(join(path, 'assets', filename))],
    })),
    fetches: [],
    targets: initializers,
    changesState: true,
  });
}

/** Types come from the graph, since some signatures state none. */
async function resolveSignature(
  session: Session,
  plan: SignaturePlan,
  { log }: LoadOptions,
): Promise<Signature> {
  const resolve = async (endpoints: readonly Endpoint[]): Promise<[TensorSpec[], string[]]> => {
    const specs: TensorSpec[] = [];
    const unusable: string[] = [];
    for (const { name, tensor, shape, defaultValue, hasOwnDefault } of endpoints) {
      const actual = tensor === undefined ? undefined : await session.describe(tensor);
      const dtype = actual && dtypeOfNumber(actual.type);
      // A model's data may come through such a placeholder too, and must never be defaulted unseen.
      const isSetting = actual?.shape?.length === 0 && endpoints.some((other) => !other.hasOwnDefault);
      if (dtype === undefined) unusable.push(name);
      else
        specs.push({
          name,
          dtype,
          shape: shape === 'any' ? undefined : (shape ?? actual?.shape),
          graphName: tensor,
          defaultValue:
            defaultValue ??
            (hasOwnDefault && isSetting ? await ownDefaultOf(session, tensor as string) : undefined),
        });
    }
    return [specs, unusable];
  };
  const [inputs, badInputs] = await resolve(plan.inputs);
  const [optionalInputs] = await resolve(plan.optionalInputs ?? []);
  const [outputs, badOutputs] = await resolve(plan.outputs);
  const signature = {
    ...plan,
    inputs,
    optionalInputs: optionalInputs.length > 0 ? optionalInputs : undefined,
    outputs,
    parsesExamples: plan.parsesExamples && inputs.some(({ dtype }) => dtype === 'string'),
  };

  const problem = 'cannot be sent: only dense tensors of real numbers, bools and strings can';
  if (badInputs.length > 0) return { ...signature, unsupported: `input ${quoteAll(badInputs)} ${problem}.` };
  if (outputs.length === 0)
    return { ...signature, unsupported: `output ${quoteAll(badOutputs)} ${problem}.` };
  if (badOutputs.length > 0)
    log.warn(`Signature ${quote(plan.name)}: output ${quoteAll(badOutputs)} ${problem}`);
  return signature;
}

/** Nothing, where the default is computed from other inputs. */
async function ownDefaultOf(session: Session, tensor: string): Promise<Tensor | undefined> {
  // With `changesState` the value is a copy, which can be kept.
  const request = { feeds: [], values: [], fetches: [tensor], changesState: true };
  return (await session.run(request).catch(() => []))[0];
}

async function runSignature(
  session: Session,
  signature: Signature,
  inputs: NamedTensors,
  outputs: readonly string[],
  onMetadata: RunRequest['onMetadata'],
): Promise<NamedTensors> {
  const given =
    inputs.size > signature.inputs.length
      ? withInputsNamed(signature, inputs.keys()).inputs
      : signature.inputs;
  const feeds = given.map((spec) => spec.graphName as string);
  const values = given.map((spec) => inputs.get(spec.name) as Tensor);
  const wanted = outputs.map(
    (name) => signature.outputs.find((spec) => spec.name === name)?.graphName as string,
  );
  // TensorFlow refuses to fetch what it is fed.
  const fetches = wanted.filter((tensor) => !feeds.includes(tensor));
  const changesState = signature.statefulOp !== undefined;
  const fetched =
    fetches.length === 0 ? [] : await session.run({ feeds, values, fetches, changesState, onMetadata });
  return new Map(
    wanted.map((tensor, index) => [
      outputs[index] as string,
      (fetched[fetches.indexOf(tensor)] ?? values[feeds.indexOf(tensor)]) as Tensor,
    ]),
  );
}

const LOST_VARIABLE_REMEDIES: Readonly<Record<GraphSource['format'], string>> = {
  savedmodel:
    "tf.saved_model.save can leave out the weights of a Keras 3 model: export it with Keras's own model.export(path).",
  graphdef:
    'A GraphDef holds weights only as constants: freeze it with convert_variables_to_constants, or export a SavedModel.',
};

function explainLostVariable(cause: unknown, { format }: GraphSource): never {
  const name = /(?:Could not find variable|uninitialized value) (\S+?)\.?(?: |$)/.exec(messageOf(cause))?.[1];
  if (name === undefined) throw cause;
  throw new TensorlaneError(
    'precondition',
    `The graph reads the variable ${quote(name)}, which was not saved with it. ${LOST_VARIABLE_REMEDIES[format]}`,
    { cause },
  );
}
