/** How a worker is connected to a deployment. The CDK app and `tensorlane dev` both write it as the environment. */
export interface WorkerWiring {
  /** The `Deployment` dimension of every metric. */
  readonly deployment: string;
  readonly bucket: string;
  readonly requestQueueUrl: string;
  readonly batchQueueUrl: string;
  /** Where a job's end is announced. */
  readonly eventBus?: string;
}

/** Returns nothing for a worker that serves alone. */
export function readWorkerWiring(
  env: Readonly<Record<string, string | undefined>>,
): WorkerWiring | undefined {
  if (!env.TENSORLANE_BUCKET) return undefined;
  const required = (name: string): string => {
    const value = env[name];
    if (!value) throw new Error(`${name} is not set, but TENSORLANE_BUCKET is. Set both or neither.`);
    return value;
  };
  return {
    deployment: required('TENSORLANE_DEPLOYMENT'),
    bucket: env.TENSORLANE_BUCKET,
    requestQueueUrl: required('TENSORLANE_REQUEST_QUEUE_URL'),
    batchQueueUrl: required('TENSORLANE_BATCH_QUEUE_URL'),
    eventBus: env.TENSORLANE_EVENT_BUS,
  };
}
