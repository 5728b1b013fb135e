import { execFileSync } from 'node:child_process';
import { serve } from './tensorlane.ts';

/** A real worker of the deployment that `aws` holds. Its calls carry `name` as their access key. */
export async function startWorker(aws, name, batch, env = {}) {
  const worker = await serve([], {
    env: { ...aws.workerEnv, AWS_ACCESS_KEY_ID: name, TENSORLANE_BATCH: JSON.stringify(batch), ...env },
  });
  const pids = processTree(worker.child.pid);
  return {
    ...worker,
    name,
    /** As when the machine is lost: the supervisor too, and first, so that it starts nothing again. */
    kill() {
      for (const pid of pids) process.kill(pid, 'SIGKILL');
      return worker.exited;
    },
  };
}

/** The name of the worker that made an intercepted call. */
export const callerOf = ({ request }) => /Credential=([^/]+)/.exec(request.headers.authorization ?? '')?.[1];

export function processTree(root) {
  const rows = execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' })
    .trim()
    .split('\n')
    .map((line) => line.trim().split(/\s+/).map(Number));
  const tree = (pid) => [
    pid,
    ...rows.filter(([, parent]) => parent === pid).flatMap(([child]) => tree(child)),
  ];
  return tree(root);
}
