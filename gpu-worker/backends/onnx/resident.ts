/** ONNX models inside their host process. */
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { basename } from 'node:path';
import {
  kindOf,
  messageOf,
  quote,
  quoteAll,
  TensorlaneError,
  withFullStop,
} from '../../../contracts/errors.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { GPU_RUNS_AT_ONCE, runsAtOnce, withheldNote } from '../backend.ts';
import type { HostedRuntime, ResidentModel } from '../host/answer-requests.ts';
import type { ModelSource } from '../host/protocol.ts';
import { checkKnownAnswers, KNOWN_INPUTS, KNOWN_OUTPUTS } from '../known-answers.ts';
import { machineFaultIn, runFailure } from '../run-failure.ts';
import type { OnnxRuntime } from './c-api.ts';
import { type GraphFacts, readGraphFacts } from './graph-facts.ts';
import { makeModel, makeNode, makeValue } from './onnx-file.ts';
import { toHalfPrecision, withMapsAsTensors } from './rewrites.ts';
import { describeSession, Session } from './session.ts';

/** The runtime keeps the arithmetic of shapes on the CPU by choice, since a trip to the GPU would cost more. */
const SHAPE_OPS: ReadonlySet<string> = new Set(
  'Shape Size Gather Slice Concat Squeeze Unsqueeze Reshape Cast Add Sub Mul Div Equal Where Sqrt'.split(' '),
);

export function hostedOnnx(runtime: OnnxRuntime, onGpu: boolean): HostedRuntime {
  return {
    check: () => checkKnownAnswers('NCHW', (inputs) => runKnownGraph(runtime, onGpu, inputs)),
    load: (source) => (onGpu ? loadOnGpu : loadOnCpu)(runtime, source),
  };
}

async function runKnownGraph(
  runtime: OnnxRuntime,
  onGpu: boolean,
  inputs: NamedTensors,
): Promise<NamedTensors> {
  const bytes = makeModel({
    name: 'known answers',
    nodes: [
      makeNode('Conv', ['images', 'filter'], 'convolution'),
      makeNode('MatMul', ['left', 'right'], 'product'),
    ],
    initializers: [],
    inputs: KNOWN_INPUTS.map((name) => makeValue(name, 'float32', inputs.get(name)?.shape)),
    outputs: KNOWN_OUTPUTS.map((name) => makeValue(name, 'float32')),
  });
  let session: Session | undefined;
  try {
    session = new Session(runtime, { path: '.', bytes }, { threads: 1, cuda: onGpu ? {} : undefined });
    if (onGpu && session.placement().cpu.length > 0) throw new Error('it put a convolution on the CPU.');
    return await session.run(inputs, KNOWN_OUTPUTS);
  } catch (error) {
    throw runFailure(error, onGpu);
  } finally {
    session?.release();
  }
}

/**
 * Two runs at once get more done than one, whose threads wait for each other. Each has the thread that calls it, and they
 * share the session's pool, which has one thread fewer than this. So the two together have a thread for each core.
 * The CPU lane, which has one request at a time, asks for all of them.
 */
function threadsFor({ threads }: ModelSource): number {
  return threads || Number(process.env.TENSORLANE_RUN_THREADS) || Math.max(1, availableParallelism() - 1);
}

function openOnCpu(runtime: OnnxRuntime, source: ModelSource, bytes?: Uint8Array): Session {
  const { path } = source;
  try {
    return new Session(runtime, { path, bytes }, { threads: threadsFor(source) });
  } catch (error) {
    throw loadFailure(path, error);
  }
}

/** If our own reader fails on the file, the runtime is given it too, since its message says more. */
function readGraph(runtime: OnnxRuntime, source: ModelSource): GraphFacts {
  try {
    return readGraphFacts(source.path);
  } catch (error) {
    openOnCpu(runtime, source).release();
    throw loadFailure(source.path, error);
  }
}

/** Map outputs are served if the settings ask for them, or if the model has no others. */
function servesMaps({ mapOutputs }: ModelSource, graph: GraphFacts): boolean {
  return graph.mapOutputs.length > 0 && (mapOutputs ?? !graph.hasPlainOutputs);
}

/** The model's bytes, if they must differ from its file's. */
function rewrite(source: ModelSource, graph: GraphFacts): Uint8Array | undefined {
  const bytes = servesMaps(source, graph) ? withMapsAsTensors(readFileSync(source.path)) : undefined;
  return source.precision === 'fp16' ? toHalfPrecision(bytes ?? readFileSync(source.path)) : bytes;
}

/** The facts about a model that do not depend on its device. */
function describe(
  session: Session,
  source: ModelSource,
  graph: GraphFacts,
): { signature: Signature; warnings: string[]; withheldOutputs?: string[] } {
  const warnings: string[] = [];
  const signature = describeSession(session, graph, (warning) => warnings.push(warning));
  if (!servesMaps(source, graph)) {
    const withheld = source.mapOutputs === undefined ? graph.mapOutputs.map(({ name }) => name) : [];
    if (withheld.length > 0) warnings.push(withheldNote(withheld));
    return { signature, warnings, withheldOutputs: withheld.length > 0 ? withheld : undefined };
  }
  for (const { name, classes } of graph.mapOutputs) {
    warnings.push(
      `Output ${quote(name)} is served as a tensor, whose columns are the classes ${quoteAll(classes)}`,
    );
  }
  return { signature, warnings };
}

async function loadOnCpu(runtime: OnnxRuntime, source: ModelSource): Promise<ResidentModel> {
  const graph = readGraph(runtime, source);
  const session = openOnCpu(runtime, source, rewrite(source, graph));
  const { signature, ...facts } = describe(session, source, graph);
  const signatures = new Map([[signature.name, signature]]);
  return {
    facts: { ...facts, device: 'CPU', signatures, concurrency: runsAtOnce(threadsFor(source)) },
    run: (inputs, { outputs }) => session.run(inputs, outputs),
    close: async () => session.release(),
  };
}

async function loadOnGpu(runtime: OnnxRuntime, source: ModelSource): Promise<ResidentModel> {
  const { path, precision } = source;
  const graph = readGraph(runtime, source);
  const open = async (share: number): Promise<Session> => {
    const bytes = rewrite(source, graph);
    const cuda = cudaOptions(source, graph, share);
    return new Session(runtime, { path, bytes }, { threads: threadsFor(source), cuda });
  };

  let first: Session;
  try {
    first = await open(1);
  } catch (cause) {
    if (machineFaultIn(messageOf(cause), true) !== undefined) throw runFailure(cause, true);
    // A file that the CPU refuses too is at fault itself, and gets the usual message.
    openOnCpu(runtime, source).release();
    const how = precision === 'fp16' ? 'at precision fp16' : 'on the GPU';
    const message = `It loads on the CPU, but not ${how}: ${messageOf(cause)}`;
    throw new TensorlaneError('device', message, { cause });
  }

  const { gpu, cpu } = first.placement();
  const { signature, warnings, withheldOutputs } = describe(first, source, graph);
  const leftOnCpu = new Set(cpu.filter((op) => gpu.length === 0 || !SHAPE_OPS.has(op)));
  if (leftOnCpu.size > 0) {
    warnings.push(
      `These ops have no CUDA kernel for their types, and run on the CPU: ${quoteAll(leftOnCpu, 10)}`,
    );
  }
  const sessions = new BucketSessions(first, () => open(0.5));
  const share = cpu.length > 0 ? `, ${gpu.length} of ${gpu.length + cpu.length} nodes` : '';
  const gpuName = `GPU (CUDA${precision === 'fp16' ? ', fp16' : ''}${share})`;
  return {
    facts: {
      device: gpu.length === 0 && cpu.length > 0 ? 'CPU' : gpuName,
      // A CPU refuses an index that is out of range. A GPU answers with zeros, or reads what lies past the table.
      signatures: new Map([[signature.name, { ...signature, inputRanges: graph.indexRanges }]]),
      concurrency: GPU_RUNS_AT_ONCE,
      copiesPerBucket: graph.hasConvolutions,
      withheldOutputs,
      warnings,
    },
    run: (inputs, { outputs, bucket }) =>
      sessions.run(graph.hasConvolutions ? bucket : undefined, inputs, outputs),
    close: () => sessions.release(),
  };
}

/** Past this many copies of a model, further buckets share the first. */
const MAX_BUCKET_SESSIONS = 8;

/**
 * A session for each bucket. A convolution remembers its plan only for the last shape that it saw, and making a plan
 * takes longer than a run does. With one session for each batch size, no session sees its shape change.
 */
class BucketSessions {
  private readonly others = new Map<number, { readonly session: Promise<Session>; runs: number }>();

  /** `first` is for single rows, and for runs of no bucket. */
  constructor(
    private readonly first: Session,
    private readonly open: () => Promise<Session>,
  ) {}

  async run(
    bucket: number | undefined,
    inputs: NamedTensors,
    outputs: readonly string[],
  ): Promise<NamedTensors> {
    const { others } = this;
    const isShared = bucket === undefined || bucket === 1;
    if (isShared || (!others.has(bucket) && others.size === MAX_BUCKET_SESSIONS))
      return this.first.run(inputs, outputs);
    const entry = others.get(bucket) ?? { session: this.open(), runs: 0 };
    others.set(bucket, entry);
    entry.runs++;
    let session: Session | undefined;
    try {
      session = await entry.session;
      return await session.run(inputs, outputs);
    } catch (cause) {
      const error = runFailure(cause, true);
      // A session that has run out of memory keeps what it took, which a smaller bucket needs.
      if (session === undefined || kindOf(error) === 'busy') others.delete(bucket);
      throw error;
    } finally {
      if (--entry.runs === 0 && others.get(bucket) !== entry) session?.release();
    }
  }

  async release(): Promise<void> {
    for (const { session } of this.others.values()) (await session).release();
    this.first.release();
  }
}

/** `share` is how much of the model's allowance this session may grow to. */
function cudaOptions(
  { precision, gpuBytes }: ModelSource,
  { hasFixedRows }: GraphFacts,
  share: number,
): Record<string, string> {
  return {
    ...(gpuBytes !== undefined && { gpu_mem_limit: String(Math.floor(gpuBytes * share)) }),
    // By default the arena doubles. Exact pieces waste nothing where shapes repeat, and fragment where they do not.
    ...(hasFixedRows && { arena_extend_strategy: 'kSameAsRequested' }),
    ...(precision === 'fp32' && { use_tf32: '0' }),
  };
}

function loadFailure(path: string, cause: unknown): TensorlaneError {
  const reason = messageOf(cause).replace(`Load model from ${path} failed:`, '').trim();
  const remedy = /implementation for \w+\([1-6]\)/.test(reason)
    ? ' Opsets before 7 are not supported. Upgrade the model with onnx.version_converter.convert_version.'
    : '';
  const message = `ONNX Runtime cannot load ${quote(basename(path))}: ${withFullStop(reason)}${remedy}`;
  return new TensorlaneError('invalid', message, { cause });
}
