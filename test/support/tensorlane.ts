import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';

const cleanUps = [];
afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

/** A new empty folder, removed when the test file ends. */
export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'tensorlane-test-'));
  cleanUps.push(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Polls until `check` returns something truthy without throwing, and returns that. */
export async function eventually(check, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    try {
      const result = await check();
      if (result) return result;
      throw new Error(`still false after ${timeoutMs} ms: ${check}`);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(50);
  }
}

function launch(args, { env, cwd, program = packagePath('dist/tensorlane.js') } = {}) {
  const child = spawn(process.execPath, [program, ...args], {
    env: { ...process.env, ...env },
    cwd,
  });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  const exited = once(child, 'close').then(([code]) => code);
  const stop = () => {
    child.kill('SIGTERM');
    return exited;
  };
  cleanUps.push(stop);
  return { child, output, exited, stop };
}

/** Runs the built command line to its end. Options: `env`, `cwd`, `input`. */
export async function tensorlane(args, options = {}) {
  const { child, output, exited } = launch(args, options);
  child.stdin.on('error', () => {}).end(options.input);
  return { code: await exited, ...output };
}

/** Starts a long-running command, and waits for its output to match `ready`. It ends with the test file. */
export async function startTensorlane(args, ready, options) {
  const running = launch(args, options);
  const log = () => running.output.stdout + running.output.stderr;
  await eventually(() => running.child.exitCode !== null || ready.test(log()), 100_000);
  const match = ready.exec(log());
  if (match === null) throw new Error(`tensorlane ${args.join(' ')} ended early:\n${log()}`);
  return { ...running, log, match };
}

/** Runs `tensorlane serve` on free ports, until its first models have loaded or failed. */
export async function serve(args, options) {
  const command = ['serve', ...args, '--port', '0', '--grpc-port', '0'];
  const running = await startTensorlane(command, /Ready: REST on (http:\S+), gRPC on ([\d.:]+)/, options);
  const [, url, grpcAddress] = running.match;
  return { ...running, url, grpcAddress, call: (path, body, headers) => call(url + path, body, headers) };
}

/** GETs, or POSTs a body: text and bytes as they are, anything else as JSON. */
export async function call(url, body, headers = {}) {
  const raw = typeof body === 'string' || ArrayBuffer.isView(body);
  const post = { method: 'POST', body: raw ? body : JSON.stringify(body) };
  const response = await fetch(url, { headers, ...(body === undefined ? {} : post) });
  const text = await response.text();
  return {
    status: response.status,
    headers: response.headers,
    text,
    get json() {
      return JSON.parse(text);
    },
  };
}
