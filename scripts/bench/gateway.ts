/**
 * The gateway function's cost, after `npm run setup`. It prints a Markdown table, and the exit status says whether
 * every figure met its target.
 *
 *   npx tsx scripts/bench/gateway.ts
 */
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { close, LOOPBACK, listen } from '../../cli/local/listen.ts';
import {
  localAwsEnvironment,
  localAwsSettings,
  startLocalResources,
} from '../../cli/local/local-resources.ts';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { heartbeatKey } from '../../contracts/aws/bucket-keys.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { HEARTBEAT_SECONDS, type Heartbeat } from '../../contracts/fleet/signals.ts';
import { packagePath } from '../../contracts/installation.ts';
import { gatewayEnvironment } from '../../contracts/wiring.ts';
import { type LabelledImage, readTestImages, toInstance } from '../fashion-mnist.ts';
import { offlineEnvironment } from '../offline-environment.ts';
import { withDeployment } from './batch/deployment.ts';
import type { Timing, Trial } from './gateway/measure.ts';
import { printTable, printTargets } from './report.ts';

const MODEL = 'fashion-mnist';
const MAX_RATIO = 1.5;

const body = JSON.stringify({ instances: [toInstance(readTestImages()[0] as LabelledImage)] });

const [real, answer] = await withDeployment(packagePath('examples/models', MODEL), async ({ predictUrl }) => {
  const expected = await (await fetch(predictUrl, { method: 'POST', body })).text();
  return [await compare({ url: predictUrl.href, body, expected }), expected] as const;
});

// With no model behind it, the function's own work is as large a share as it can be.
const instantWorker = createServer((request, response) => {
  request.resume().on('end', () => response.setHeader('content-type', 'application/json').end(answer));
});
const url = `${await listen(instantWorker, LOOPBACK, 0, '')}/v1/models/${MODEL}:predict`;
const instant = await compare({ url, body, expected: answer }).finally(() => close(instantWorker));

const folder = packagePath('dist/functions/gateway');
const bundleBytes = readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);

printTable(
  `The gateway function against a bare Node proxy, on one image of ${(body.length / 1000).toFixed(1)} kB a request`,
  ['Sent to', 'Bare proxy (µs)', 'Function (µs)'],
  [
    ['The worker, running the example model', real.proxyMs * 1000, real.functionMs * 1000],
    ['A server that answers at once', instant.proxyMs * 1000, instant.functionMs * 1000],
  ],
);
printTargets("The gateway's targets", [
  [
    "Time of a request to the worker, over the bare proxy's",
    real.functionMs / real.proxyMs,
    'at most',
    MAX_RATIO,
  ],
  ['The same, to a server that answers at once', instant.functionMs / instant.proxyMs, 'at most', MAX_RATIO],
  ["The function's files, over 1 MB", bundleBytes / 1e6, 'at most', 1],
]);

/** Announces the server at `trial.url` as a worker, in a bucket of its own, and times both ways to it. */
async function compare(trial: Trial): Promise<Timing> {
  const folder = mkdtempSync(join(tmpdir(), 'tensorlane-bench-'));
  const { endpoint, wiring, stop } = await startLocalResources({ folder, port: 0, notifyScaler: () => {} });
  const bucket = new Bucket(createS3Client(localAwsSettings(endpoint)), wiring.bucket);
  const worker = { version: 1, id: 'bench', host: LOOPBACK, port: Number(new URL(trial.url).port) } as const;
  const beat = (now: number = Date.now()): Promise<boolean> =>
    bucket.putJson(heartbeatKey(worker.id), {
      ...worker,
      ...{ state: 'ready', models: [MODEL], inFlight: 0, startedAt: now, lastActiveAt: now, writtenAt: now },
    } satisfies Heartbeat);
  const beating = setInterval(beat, HEARTBEAT_SECONDS * 1000);
  try {
    await beat();
    const child = fork(packagePath('scripts/bench/gateway/measure.ts'), [JSON.stringify(trial)], {
      env: {
        ...process.env,
        ...offlineEnvironment,
        ...localAwsEnvironment(endpoint),
        ...gatewayEnvironment(wiring),
      },
      // The function writes its log line for each request, and nothing reads it.
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    const [timing] = await Promise.race([once(child, 'message'), once(child, 'close')]);
    if (typeof timing !== 'object' || timing === null)
      throw new Error('The measurement failed, as told above.');
    return timing;
  } finally {
    clearInterval(beating);
    await stop();
    rmSync(folder, { recursive: true });
  }
}
