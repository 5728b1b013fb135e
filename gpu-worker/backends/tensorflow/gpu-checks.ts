/** Whether TensorFlow computes correctly on the GPU, and whether a model's ops really run there. */
import { kindOf, messageOf, quoteAll } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import { decodeMessage, tensorflowSchema } from '../../tensor/proto/schema.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import type { GpuOptions } from '../backend.ts';
import { checkKnownAnswers, KNOWN_INPUTS, KNOWN_OUTPUTS } from '../known-answers.ts';
import type { CApi } from './c-api.ts';
import { graphDefOpener, Session, sessionConfig } from './session.ts';

/** As much of a `GraphDef` as the graph below needs. */
const KNOWN_GRAPH_SCHEMA = `syntax = "proto3";
  message KnownGraph {
    message Attr {
      message List { repeated int64 i = 3; }
      List list = 1;
      bytes s = 2;
      int32 type = 6;
    }
    message Node { string name = 1; string op = 2; repeated string input = 3; map<string, Attr> attr = 5; }
    repeated Node node = 1;
  }`;

const FLOAT = { type: 1 };
const KNOWN_GRAPH = {
  node: [
    ...KNOWN_INPUTS.map((name) => ({ name, op: 'Placeholder', attr: { dtype: FLOAT } })),
    {
      name: 'convolution',
      op: 'Conv2D',
      input: ['images', 'filter'],
      attr: { T: FLOAT, strides: { list: { i: [1, 1, 1, 1] } }, padding: { s: Buffer.from('VALID') } },
    },
    { name: 'product', op: 'MatMul', input: ['left', 'right'], attr: { T: FLOAT } },
  ],
};

/** Checks vary their shape, since TensorFlow caches a plan for each, and a cached plan would hide a broken cuDNN. */
const DISTINCT_SHAPES = 64;

/** The state of the checks belongs to the process, as the CUDA context does. */
let checks = 0;
let hasPassed = false;

/** Computes the known answers in this process, on the GPU, or without `gpu` on the CPU. */
export function checkTensorFlow(api: CApi, gpu?: Omit<GpuOptions, 'health'>): Promise<void> {
  const bytes = tensorflowSchema(KNOWN_GRAPH_SCHEMA).lookupType('KnownGraph').encode(KNOWN_GRAPH).finish();
  const config = sessionConfig(1, gpu && { ...gpu, precision: 'tf32' });

  async function run(inputs: NamedTensors): Promise<NamedTensors> {
    const session = await Session.open(api, config, graphDefOpener(api, bytes), gpu !== undefined);
    try {
      if (gpu !== undefined && (await session.gpuCount()) === 0) throw new Error('it registered no GPU.');
      const outputs = await session.run({
        feeds: [...inputs.keys()].map((name) => `${name}:0`),
        values: [...inputs.values()],
        fetches: KNOWN_OUTPUTS.map((name) => `${name}:0`),
        changesState: false,
      });
      return new Map(KNOWN_OUTPUTS.map((name, index) => [name, outputs[index] as Tensor]));
    } finally {
      await session.close();
    }
  }
  return checkKnownAnswers('NHWC', run, 2 + (checks++ % DISTINCT_SHAPES));
}

/** Rejects unless TensorFlow computes correctly on the GPU. A failure after a pass means a lost CUDA context. */
export async function checkGpu(api: CApi, gpu: GpuOptions): Promise<void> {
  try {
    await gpu.health.check('TensorFlow', () => checkTensorFlow(api, gpu));
    hasPassed = true;
  } catch (error) {
    if (hasPassed && kindOf(error) === 'device') gpu.health.loseContext(messageOf(error));
    throw error;
  }
}

const METADATA_SCHEMA = `syntax = "proto3";
  message RunMetadata {
    message Node { string op = 2; string device = 4; }
    message Graph { repeated Node node = 1; }
    repeated Graph partition_graphs = 3;
  }`;

interface RunMetadata {
  readonly partition_graphs: readonly {
    readonly node: readonly { readonly op: string; readonly device: string }[];
  }[];
}

/** Ops that only hold values or move them between devices. */
const PLUMBING = /^(_(Arg|Retval|Send|Recv|HostSend|HostRecv)|Const|HostConst|Identity|IdentityN|NoOp)$/;
/** Ops that gain most from a GPU. Decoding, parsing and looking up words belong on the CPU. */
const HEAVY = /Conv\dD|MatMul|Einsum/;

/** Logs the ops that a run's `RunMetadata` shows on the CPU. TensorFlow silently moves any with no GPU kernel. */
export function reportCpuOps(metadata: Uint8Array, log: Logger): void {
  const type = tensorflowSchema(METADATA_SCHEMA).lookupType('RunMetadata');
  const nodes = decodeMessage<RunMetadata>(type, metadata)
    .partition_graphs.flatMap(({ node }) => node)
    .filter(({ op }) => !PLUMBING.test(op));
  // On some processors TensorFlow swaps in oneDNN's kernels, under names that are not in the user's graph.
  const onCpu = nodes
    .filter(({ device }) => device.includes('device:CPU'))
    .map(({ op }) => op.replace(/^_Mkl(Native)?/, ''));
  if (onCpu.length === 0) return;
  const isCostly = onCpu.length === nodes.length || onCpu.some((op) => HEAVY.test(op));
  log[isCostly ? 'warn' : 'info'](
    `${onCpu.length} of the graph's ${nodes.length} nodes run on the CPU, being pinned there or having no kernel for ` +
      `the GPU: ${quoteAll(new Set(onCpu), 10)}`,
  );
}
