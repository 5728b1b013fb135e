/** Where TensorFlow put a graph's ops. It moves those with no kernel for the GPU to the CPU, and says nothing. */
import { quoteAll } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import { decodeMessage, tensorflowSchema } from '../../tensor/proto/schema.ts';

const SCHEMA = `syntax = "proto3";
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
/** Ops that a GPU is paid for. Decoding, parsing and looking up words belong on the CPU. */
const HEAVY = /Conv\dD|MatMul|Einsum/;

/** Logs the ops that ran on the CPU, going by a run's serialized `RunMetadata`. */
export function reportCpuOps(metadata: Uint8Array, log: Logger): void {
  const type = tensorflowSchema(SCHEMA).lookupType('RunMetadata');
  const nodes = decodeMessage<RunMetadata>(type, metadata)
    .partition_graphs.flatMap(({ node }) => node)
    .filter(({ op }) => !PLUMBING.test(op));
  const onCpu = nodes.filter(({ device }) => device.includes('device:CPU')).map(({ op }) => op);
  if (onCpu.length === 0) return;
  const isCostly = onCpu.length === nodes.length || onCpu.some((op) => HEAVY.test(op));
  log[isCostly ? 'warn' : 'info'](
    `${onCpu.length} of the graph's ${nodes.length} nodes run on the CPU, being pinned there or having no kernel for ` +
      `the GPU: ${quoteAll(new Set(onCpu), 10)}`,
  );
}
