import { kindOf, messageOf } from '../../../contracts/errors.ts';
import { tensorflowSchema } from '../../tensor/proto/schema.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import type { GpuOptions } from '../backend.ts';
import { checkKnownAnswers, KNOWN_INPUTS, KNOWN_OUTPUTS } from '../known-answers.ts';
import type { CApi } from './c-api.ts';
import { graphDefOpener, Session } from './session.ts';
import { sessionConfig } from './session-config.ts';

/** As much of a `GraphDef` as the graph below needs. */
const SCHEMA = `syntax = "proto3";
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

/** TensorFlow keeps a plan for each shape, and a kept one would hide a cuDNN that can no longer make any. */
const DISTINCT_SHAPES = 64;

/** These two are the process's own, as its CUDA context is. */
let checks = 0;
let hasPassed = false;

/** Computes the known answers in this process, on the GPU or, with no options for one, on the CPU. */
export function checkTensorFlow(api: CApi, gpu?: Omit<GpuOptions, 'health'>): Promise<void> {
  const bytes = tensorflowSchema(SCHEMA).lookupType('KnownGraph').encode(KNOWN_GRAPH).finish();
  const config = sessionConfig({ threads: 1 }, gpu && { ...gpu, precision: 'tf32' });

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

/** Rejects unless TensorFlow computes rightly on the GPU. If it once did, this process's context is lost. */
export async function checkGpu(api: CApi, gpu: GpuOptions): Promise<void> {
  try {
    await gpu.health.check('TensorFlow', () => checkTensorFlow(api, gpu));
    hasPassed = true;
  } catch (error) {
    if (hasPassed && kindOf(error) === 'device') gpu.health.loseContext(messageOf(error));
    throw error;
  }
}
