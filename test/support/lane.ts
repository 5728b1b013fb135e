/** The built CPU lane under the stand-in for Lambda, confined as Lambda confines it. */
import { readdirSync, readFileSync } from 'node:fs';
import { InvokeWithResponseStreamCommand, LambdaClient } from '@aws-sdk/client-lambda';
import { afterAll } from '@jest/globals';
import { startLocalLambda } from '../../cli/local/lambda/local-lambda.ts';
import { cachePath, packagePath } from '../../contracts/installation.ts';
import { laneEnvironment } from '../../contracts/wiring.ts';
import { eventually, scratchFolder } from './tensorlane.ts';

/** In a mount namespace of its own: nothing can be written but a `$TMPDIR` of `$1` MiB, and `/sys` shows no CPUs. */
const CONFINE = `
mount -o remount,bind,ro /
for folder in /tmp "$TENSORLANE_CACHE_DIR" "$2"; do mount --rbind "$folder" "$folder"; mount -o remount,bind,ro "$folder"; done
for folder in /dev/shm /sys/devices/system/cpu; do mount -t tmpfs -o ro none "$folder"; done
mount -t tmpfs -o "size=$1m" none "$TMPDIR"
shift 2
exec "$@"`;

const stops = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** A process and all that it has started. */
export function treeOf(pid) {
  try {
    const children = readdirSync(`/proc/${pid}/task`).flatMap((task) =>
      readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8').split(' ').filter(Boolean),
    );
    return [pid, ...children.map(Number).flatMap(treeOf)];
  } catch {
    return [];
  }
}

function signalTree(pid, signal) {
  for (const each of treeOf(pid)) {
    try {
      process.kill(each, signal);
    } catch {
      // It has just ended.
    }
  }
}

/**
 * One execution environment, on the bucket of `startAws`, until the test file ends. Its whole tree of processes gets
 * SIGSTOP after each invocation, and every call here resolves only then. `settings.timeoutSeconds` may be changed.
 */
export async function startLane(aws, { memoryMb = 3008, diskMb = 512, env = {} } = {}) {
  const TMPDIR = scratchFolder();
  const lane = { pid: 0, frozen: false, log: '', metrics: '' };
  const settings = {
    functionName: 'lane',
    environments: 1,
    command: [
      ...[
        'unshare',
        '--map-root-user',
        '--mount',
        'sh',
        '-ec',
        CONFINE,
        'confine',
        String(diskMb),
        packagePath(),
      ],
      ...[process.execPath, packagePath('dist/lane.js')],
    ],
    env: () => ({
      PATH: process.env.PATH,
      TMPDIR,
      TENSORLANE_CACHE_DIR: cachePath(),
      ...aws.env,
      ...laneEnvironment(aws.wiring),
      ...env,
    }),
    memoryMb,
    timeoutSeconds: 300,
    onStart(child) {
      lane.pid = child.pid;
      child.stdout.setEncoding('utf8').on('data', (text) => {
        lane.metrics += text;
      });
      child.stderr.setEncoding('utf8').on('data', (text) => {
        lane.log += text;
      });
    },
    stdio: ['ignore', 'pipe', 'pipe'],
    onIdle({ pid }) {
      signalTree(pid, 'SIGSTOP');
      lane.frozen = true;
    },
    onInvoke: ({ pid }) => signalTree(pid, 'SIGCONT'),
  };
  const { endpoint, stop } = await startLocalLambda(settings);
  const lambda = new LambdaClient({ ...aws.settings, endpoint });
  stops.push(stop);

  async function invoke(event) {
    lane.frozen = false;
    const { EventStream } = await lambda.send(
      new InvokeWithResponseStreamCommand({ FunctionName: 'lane', Payload: JSON.stringify(event) }),
    );
    const chunks = [];
    for await (const { PayloadChunk, InvokeComplete } of EventStream) {
      if (PayloadChunk) chunks.push(PayloadChunk.Payload);
      if (InvokeComplete?.ErrorCode) throw new Error(`${InvokeComplete.ErrorDetails}\n${lane.log}`);
    }
    await eventually(() => lane.frozen);
    const bytes = Buffer.concat(chunks);
    const end = bytes.indexOf('\n');
    return { ...JSON.parse(bytes.toString('utf8', 0, end)), text: bytes.toString('utf8', end + 1) };
  }

  /** `route` goes between the model's name and the verb, as `/versions/1` does. */
  async function predict(model, instances, { route = '', ...fields } = {}) {
    const path = `/v1/models/${model}${route}:predict`;
    const body = Buffer.from(JSON.stringify({ instances })).toString('base64');
    const request = { type: 'request', model, id: 'r', method: 'POST', path, query: '', headers: {}, body };
    const reply = await invoke({ ...request, ...fields });
    return { ...reply, predictions: reply.status === 200 ? JSON.parse(reply.text).predictions : undefined };
  }

  return Object.assign(lane, {
    settings,
    tmp: TMPDIR,
    invoke,
    predict,
    check: (model) => invoke({ type: 'check', model }),
    stop,
  });
}
