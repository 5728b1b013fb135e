import type { Format } from './exchanges.ts';
import type { ModelName } from './models.ts';

export interface Workload {
  readonly title: string;
  readonly format: Format;
  readonly connections: number;
}

export interface Plan {
  /** The peers are tuned, and memory is measured, on the first. */
  readonly workloads: readonly [Workload, ...Workload[]];
  /** For the limit. */
  readonly batchSizes: readonly number[];
  /** For the peers. */
  readonly maxBatchSize: number;
  /** Of each round. */
  readonly seconds: number;
}

export const PLANS: Readonly<Record<ModelName, Plan>> = {
  'fashion-mnist': {
    workloads: [
      { title: 'Fashion-MNIST, JSON', format: 'json', connections: 64 },
      { title: 'Fashion-MNIST, binary', format: 'binary', connections: 64 },
      { title: 'Fashion-MNIST, gRPC', format: 'grpc', connections: 64 },
      { title: 'Fashion-MNIST, one connection', format: 'json', connections: 1 },
    ],
    batchSizes: [16, 32, 128],
    maxBatchSize: 32,
    seconds: 2,
  },
  minilm: {
    workloads: [{ title: 'MiniLM', format: 'json', connections: 64 }],
    batchSizes: [4, 8, 32],
    maxBatchSize: 32,
    seconds: 4,
  },
  'resnet-50': {
    workloads: [{ title: 'ResNet-50', format: 'binary', connections: 16 }],
    batchSizes: [1, 4, 8],
    maxBatchSize: 8,
    seconds: 5,
  },
  segmentation: {
    workloads: [{ title: '22 MB answer', format: 'binary', connections: 1 }],
    batchSizes: [1],
    maxBatchSize: 1,
    seconds: 2,
  },
};
