/** Loads a SavedModel or a frozen graph into the serving process's TensorFlow. */
import { existsSync } from 'node:fs';
import { readdir, readFile, stat } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { kindOf, messageOf, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { textOpLibraries } from '../../platform/runtimes/libtensorflow.ts';
import { dtypeOfNumber } from '../../tensor/proto/data-types.ts';
import { type Signature, type TensorSpec, withInputsNamed } from '../../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import { GPU_RUNS_AT_ONCE, type LoadOptions, runsAtOnce, type TensorModel } from '../backend.ts';
import { refusePointer, refuseStandIn } from '../model-files.ts';
import { type CApi, checked, openCApi } from './c-api.ts';
import { checkGpu, reportCpuOps } from './gpu-checks.ts';
import { type Endpoint, fullName, type GraphPlan, readPlan, type SignaturePlan } from './graph/plan.ts';
import { graphDefOpener, type RunRequest, Session, type SessionOpener, sessionConfig } from './session.ts';

/** A larger model gets no report of its ops' devices: the report holds its constants, and protobuf stops at 2 GiB. */
const MAX_REPORTED_BYTES = 2 ** 30;

/** Below this size, a model's ops are too short to share among threads. It runs several batches at once instead. */
const SMALL_MODEL_BYTES = 2 * 2 ** 20;

/** Where ops that are not TensorFlow's own usually come from. */
const OP_PACKAGES: readonly (readonly [RegExp, string])[] = [
  [/^Addons>/, 'tensorflow-addons'],
  [/^IO>/, 'tensorflow-io'],
  [/^TFRA>/, 'tensorflow-recommenders-addons'],
  [/^Scann>/, 'scann'],
  [/^SimpleML/, 'tensorflow-decision-forests'],
  [/^Sentencepiece(Encode|Decode|GetPieceSize)/, 'tf-sentencepiece'],
  [/^(Eager)?PyFunc/, 'tf.py_function, which only Python can run'],
];

interface GraphSource {
  readonly format: 'savedmodel' | 'graphdef';
  readonly path: string;
  readonly plan: GraphPlan;
  /** The size of the graph and its weights. */
  readonly bytes: number;
  readonly open: SessionOpener;
}

export async function loadGraphDef(path: string, options: LoadOptions): Promise<TensorModel> {
  const toEndpoint = ({ name, graphName = name, shape }: TensorSpec): Endpoint => ({
    name,
    tensor: fullName(graphName),
    shape,
  });
  const declared = options.declared && {
    inputs: options.declared.inputs.map(toEndpoint),
    outputs: options.declared.outputs.map(toEndpoint),
  };
  const [plan, api] = await Promise.all([readPlan({ format: 'graphdef', file: path, declared }), openCApi()]);
  const open: SessionOpener = async (graph, sessionOptions) =>
    graphDefOpener(api, await readFile(path))(graph, sessionOptions);
  return loadGraph(api, { format: 'graphdef', path, plan, bytes: (await stat(path)).size, open }, options);
}

/** `file` is the graph, in the SavedModel's folder. */
export async function loadSavedModel(file: string, options: LoadOptions): Promise<TensorModel> {
  const path = dirname(file);
  await refuseStandIn(file);
  const planning = readPlan({ format: 'savedmodel', file, tags: options.tags });
  const [plan, api] = await Promise.all([planning, openCApi()]);
  if (plan.hasVariables && existsSync(join(path, 'tfhub_module.pb'))) {
    throw new TensorlaneError(
      'unsupported',
      'It is a TF1 Hub module, whose weights only Python can restore. Use its TF2 version, or export it again: ' +
        'module = tensorflow_hub.load(path); tf.saved_model.save(module, new_path, signatures=module.signatures["default"])',
    );
  }
  const weights = (await readdir(join(path, 'variables')).catch(() => [])).map((name) => `variables/${name}`);
  // TensorFlow loads a model without its weights and says nothing, and then fails every request.
  const lostWeights = plan.hasVariables ? absentFrom(path, checkpointFiles(weights)) : [];
  const assets = plan.assets.map(({ filename }) => `assets/${filename}`);
  const lostAssets = absentFrom(path, assets);
  // An asset that fills a table fails the load below. Some exports list one that nothing opens.
  if (lostWeights.length > 0 || (lostAssets.length > 0 && plan.ops.includes('ReadFile'))) {
    throw incomplete([...lostWeights, ...lostAssets]);
  }
  let bytes = 0;
  for (const name of [basename(file), ...weights, ...assets]) {
    const stats = await stat(join(path, name)).catch(() => undefined);
    // TensorFlow would take the three lines of a Git LFS pointer for a vocabulary.
    if (stats?.isFile()) await refusePointer(join(path, name));
    if (!name.startsWith('assets/')) bytes += stats?.size ?? 0;
  }
  const { tags } = plan;
  const open: SessionOpener = (graph, sessionOptions) =>
    checked(api, (status) =>
      api.loadSavedModel(sessionOptions, null, path, tags, tags.length, graph, null, status),
    ).catch((cause) => {
      throw new TensorlaneError('precondition', `TensorFlow cannot load it: ${messageOf(cause)}`, { cause });
    });
  const source: GraphSource = { format: 'savedmodel', path, plan, bytes, open };
  const model = await loadGraph(api, source, options).catch((error) => {
    throw lostAssets.some((name) => messageOf(error).includes(name)) ? incomplete(lostAssets) : error;
  });
  if (lostAssets.length > 0) options.log.warn(`${path} lacks ${quoteAll(lostAssets)}, and loaded without`);
  return model;
}

/** The files of a whole checkpoint: its index and its shards. Each shard's name says how many there are. */
function checkpointFiles(present: readonly string[]): string[] {
  const count = present.map((name) => /\.data-\d{5}-of-(\d{5})$/.exec(name)?.[1]).find(Boolean) ?? '00001';
  const shard = (_: unknown, index: number): string =>
    `variables/variables.data-${String(index).padStart(5, '0')}-of-${count}`;
  return ['variables/variables.index', ...Array.from({ length: Number(count) }, shard)];
}

function absentFrom(folder: string, names: readonly string[]): string[] {
  return names.filter((name) => !existsSync(join(folder, name)));
}

function incomplete(names: readonly string[]): TensorlaneError {
  const message = `The SavedModel lacks ${quoteAll(names)}. Copy its whole folder.`;
  return new TensorlaneError('precondition', message);
}

/** Opens a session on a SavedModel or a frozen graph whose file has been read into a plan. */
async function loadGraph(api: CApi, source: GraphSource, options: LoadOptions): Promise<TensorModel> {
  const { plan } = source;
  const { gpu } = options;
  if (gpu !== undefined) await checkGpu(api, gpu);
  await provideOps(api, plan.ops, options);
  const threads = options.threads || (source.bytes < SMALL_MODEL_BYTES ? 1 : availableParallelism());
  const session = await Session.open(api, sessionConfig(threads, gpu), source.open, gpu !== undefined);

  /** Reports the ops that ran on the CPU, once: for the first run that succeeds on a GPU. */
  let onMetadata: RunRequest['onMetadata'];
  if (gpu !== undefined && source.bytes < MAX_REPORTED_BYTES) {
    onMetadata = (metadata) => {
      onMetadata = undefined;
      reportCpuOps(metadata, options.log);
    };
  }

  async function explainFailure(cause: unknown): Promise<never> {
    // cuDNN also fails on shapes that it cannot take. The check shows whether the CUDA context is lost.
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
      concurrency: gpu === undefined ? runsAtOnce(threads) : GPU_RUNS_AT_ONCE,
      run: (signature, inputs, outputs) =>
        runSignature(session, signature, inputs, outputs, onMetadata).catch(explainFailure),
      close: () => session.close(),
    };
  } catch (error) {
    await session.close();
    throw error;
  }
}

async function fillTables(session: Session, { path, plan }: GraphSource): Promise<void> {
  const { assets, initializers } = plan;
  if (initializers.length === 0) return;
  const feeds = assets.map(({ tensor }) => tensor);
  const paths = assets.map(({ filename }) => Buffer.from(join(path, 'assets', filename)));
  const values = paths.map((bytes): Tensor => ({ dtype: 'string', shape: [], data: [bytes] }));
  await session.run({ feeds, values, fetches: [], targets: initializers, changesState: true });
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
      // Only a scalar beside other inputs may take the graph's default. Data must never be defaulted silently.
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

/** The value of a `PlaceholderWithDefault`, or nothing if it is computed from other inputs. */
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
  const given = withInputsNamed(signature, inputs.keys()).inputs;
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

/** Makes every op of a graph known to the runtime, or rejects with the names of all that are missing. */
async function provideOps(api: CApi, ops: readonly string[], options: LoadOptions): Promise<void> {
  await loadLibraries(api, options.opLibraries ?? []);
  const textLibraries = await textOpLibraries(await unknownOps(api, ops));
  await loadLibraries(api, textLibraries);
  if (textLibraries.length > 0) options.log.info('Loaded the ops of tensorflow-text');

  const missing = await unknownOps(api, ops);
  if (missing.length === 0) return;
  const sources = OP_PACKAGES.flatMap(([ops, name]) => (missing.some((op) => ops.test(op)) ? name : []));
  throw new TensorlaneError(
    'unsupported',
    `The graph uses ops that TensorFlow ${api.version()} does not have: ${quoteAll(missing)}` +
      `${sources.length > 0 ? ` (from ${sources.join('; ')})` : ''}. Put the library that defines them, built ` +
      'for that version, beside the model, and name it under "load.op_libraries" in model.yaml.',
  );
}

async function loadLibraries(api: CApi, paths: readonly string[]): Promise<void> {
  for (const path of paths) {
    await checked(api, (status) => api.loadOpLibrary(path, status)).catch((cause) => {
      const message = `Cannot load the op library ${quote(path, 300)}: ${messageOf(cause)}`;
      throw new TensorlaneError('precondition', message);
    });
  }
}

async function unknownOps(api: CApi, ops: readonly string[]): Promise<string[]> {
  const graph = api.newGraph();
  const status = api.newStatus();
  const unknown = ops.filter((op) => {
    const definition = api.newEmptyBuffer();
    api.findOpDef(graph, op, definition, status);
    api.deleteBuffer(definition);
    return api.statusCode(status) !== 0;
  });
  api.deleteStatus(status);
  await api.deleteGraph(graph);
  return unknown.sort();
}
