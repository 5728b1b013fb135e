import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll } from '@jest/globals';
import { AwsError } from '../../cli/embedded-aws/wire.ts';
import {
  localAwsEnvironment,
  localAwsSettings,
  startLocalResources,
} from '../../cli/local/local-resources.ts';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { createS3Client, createSqsClient } from '../../contracts/aws/clients.ts';
import { objectEvents } from '../../contracts/aws/s3-events.ts';
import { announceModelChange } from '../../contracts/fleet/signals.ts';
import { workerEnvironment } from '../../contracts/wiring.ts';
import { scratchFolder } from './tensorlane.ts';

export { AwsError };

const running = [];
afterAll(() => Promise.all(running.map((stop) => stop())));

/**
 * The embedded S3 and SQS, with a deployment's bucket, queues and notifications, until the test file ends. It
 * runs in the test's process, so programs that call it must not be run synchronously.
 *
 * - `env` points a child's AWS SDK at it, and `workerEnv` also makes `tensorlane serve` join the fleet.
 * - `calls` lists each `{action, bucket, key, queue}` so far.
 * - `intercept(fn)` runs `fn(call)` before each call, until `intercept()`. It may wait, throw
 *   `new AwsError(503, 'SlowDown', 'why')`, or cut the connection with `call.request.socket.destroy()`.
 * - `queues.requests`, `.batch` and `.shards` offer `send(body)`, `depth()` and changeable `settings`.
 */
export async function startAws({ folder = scratchFolder(), port = 0, corsOrigins = [] } = {}) {
  const calls = [];
  const scalerEvents = [];
  let interceptor: ((call) => unknown) | undefined;

  const resources = await startLocalResources({
    folder,
    port,
    corsOrigins,
    async beforeCall(call) {
      const { request: _, ...summary } = call;
      calls.push(summary);
      await interceptor?.(call);
    },
    notifyScaler(notification) {
      const [event] = objectEvents(JSON.parse(notification));
      scalerEvents.push(event);
      if (event.key.startsWith(MODELS_PREFIX)) announceModelChange(bucket).catch(() => {});
    },
  });
  const settings = localAwsSettings(resources.endpoint);
  const s3 = createS3Client(settings);
  const sqs = createSqsClient(settings);
  const bucket = new Bucket(s3, resources.wiring.bucket);
  const env = localAwsEnvironment(resources.endpoint);

  const stop = async () => {
    s3.destroy();
    sqs.destroy();
    await resources.stop();
  };
  running.push(stop);
  return {
    ...resources,
    settings,
    s3,
    sqs,
    bucket,
    env,
    workerEnv: { ...env, ...workerEnvironment(resources.wiring) },
    calls,
    scalerEvents,
    stop,
    intercept(fn?) {
      interceptor = fn;
    },
    upload: (source, prefix) => uploadFolder(bucket, source, prefix),
  };
}

/** Copies every file under `folder` to `prefix`, which has no final slash. */
export async function uploadFolder(bucket, folder, prefix) {
  for (const path of readdirSync(folder, { recursive: true })) {
    const file = join(folder, path);
    if (statSync(file).isFile()) await bucket.put(`${prefix}/${path}`, readFileSync(file));
  }
}
