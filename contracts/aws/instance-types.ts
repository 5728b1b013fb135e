/** What is known of EC2's instance types, for the stack and for the commands that explain it. */

export interface VcpuQuota {
  readonly code: string;
  readonly name: string;
}

const QUOTAS = {
  g: {
    onDemand: { code: 'L-DB2E81BA', name: 'Running On-Demand G and VT instances' },
    spot: { code: 'L-3819A6DF', name: 'All G and VT Spot Instance Requests' },
  },
  p: {
    onDemand: { code: 'L-417A185B', name: 'Running On-Demand P instances' },
    spot: { code: 'L-7212CCBC', name: 'All P Spot Instance Requests' },
  },
  standard: {
    onDemand: { code: 'L-1216C47A', name: 'Running On-Demand Standard instances' },
    spot: { code: 'L-34B43A08', name: 'All Standard Spot Instance Requests' },
  },
} as const;

export const DEFAULT_FLEET = {
  instanceTypes: ['g4dn.xlarge'],
  spot: false,
  maxWorkers: 2,
  requestsPerWorker: 32,
  maxRequestsPerSecond: 500,
} as const;

/** US dollars, on demand, in us-east-1. */
export const HOURLY_PRICES: Readonly<Record<string, number>> = {
  'g4dn.xlarge': 0.526,
  'g4dn.2xlarge': 0.752,
  'g5.xlarge': 1.006,
  'g5.2xlarge': 1.212,
  'g6.xlarge': 0.8048,
  'g6.2xlarge': 0.9776,
  'g6e.xlarge': 1.861,
  'c6i.xlarge': 0.17,
  'm7i-flex.large': 0.09576,
};

/** Of the types that an account on AWS's Free plan may launch, the one with the most memory. */
export const FREE_PLAN_TYPE = 'm7i-flex.large';

export function hasGpu(type: string): boolean {
  return /^(g|gr|p)\d/.test(type);
}

export function vcpusOf(type: string): number {
  const [, multiple] = /\.(\d*)xlarge$/.exec(type) ?? [];
  return multiple === undefined ? 2 : 4 * Number(multiple || 1);
}

export function quotaOf(type: string, spot: boolean): VcpuQuota {
  const family = hasGpu(type) ? (type[0] as 'g' | 'p') : 'standard';
  return QUOTAS[family][spot ? 'spot' : 'onDemand'];
}

const UNFIT: readonly (readonly [RegExp, string])[] = [
  [
    /^(?![a-z][a-z\d-]*\.(small|medium|large|\d*xlarge)$)/,
    'is not a virtual machine type with 2 GiB or more',
  ],
  [/^(a1|[a-z]+\d+g[a-z]*)\./, 'has an Arm processor, and the image is for x86-64'],
  // A worker reads its instance's id from the firmware, where only Nitro puts it.
  [/^([cmr][1-4]|t[12]|[gp][23]s?|i[23]|d2|x1e?|h1)\./, 'is older than the Nitro system'],
  [/^(g4ad|gr?6f|inf\d|trn\d|dl\d|vt\d|f\d)/, 'has no whole NVIDIA GPU'],
  [/^(g|p)\d.*\.(12|24|48)xlarge$/, 'has several GPUs, and a worker uses one'],
];

/** Why a worker cannot run on this type, if it cannot. */
export function whyUnfit(type: string): string | undefined {
  return UNFIT.find(([pattern]) => pattern.test(type))?.[1];
}

/** TensorFlow 2.21 is compiled for GPUs up to the L4 and the L40S. It has little code for an H100, and none for later ones. */
export function lacksTensorFlowKernels(type: string): boolean {
  return /^(p[5-9]|gr?[7-9])/.test(type);
}
