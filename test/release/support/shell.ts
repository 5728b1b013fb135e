/** A user's terminal. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { delimiter, dirname } from 'node:path';
import { afterAll } from '@jest/globals';
import { eventually, scratchFolder } from '../../support/tensorlane.ts';

export const INSTALL_TIMEOUT_MS = 600_000;

const stops = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** What `npm test` adds to the environment would lead a user's commands back into this checkout. */
function userEnvironment(nodeBin) {
  const path = process.env.PATH.split(delimiter).filter((folder) => !folder.includes('node_modules'));
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(npm_(?!config_(registry|cache|cafile)$)|NODE_ENV$|INIT_CWD$)/.test(name),
  );
  return {
    ...Object.fromEntries(inherited),
    PATH: [nodeBin, ...path].join(delimiter),
    XDG_STATE_HOME: scratchFolder(),
    CDK_HOME: scratchFolder(),
    CDK_DOCKER: 'false',
    CDK_DISABLE_VERSION_CHECK: 'true',
    NPM_CONFIG_PREFER_OFFLINE: 'true',
    NPM_CONFIG_AUDIT: 'false',
    NPM_CONFIG_UPDATE_NOTIFIER: 'false',
  };
}

export function shellIn(cwd, nodeBin = dirname(process.execPath)) {
  const env = userEnvironment(nodeBin);

  function launch(line) {
    const child = spawn('bash', ['-c', line], {
      cwd,
      env,
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    const output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr']) {
      child[name].setEncoding('utf8').on('data', (text) => {
        output[name] += text;
      });
    }
    let ended = false;
    const exited = once(child, 'close').then(([code]) => {
      ended = true;
      return code;
    });
    /** As Ctrl-C does: to the whole group. */
    const stop = () => {
      if (!ended) process.kill(-child.pid, 'SIGINT');
      return exited;
    };
    stops.push(stop);
    const failure = () => new Error(`"${line}" failed:\n${output.stdout}${output.stderr}`);
    return { output, exited, stop, failure, hasEnded: () => ended };
  }

  return {
    /** Rejects unless the command succeeds. */
    async run(line) {
      const { output, exited, failure } = launch(line);
      if ((await exited) !== 0) throw failure();
      return output;
    },
    /** Runs a command that ends in `tensorlane dev`, until it is ready. `curl` is the call that it suggests. */
    async startDev(line) {
      const { output, stop, failure, hasEnded } = launch(line);
      const ready = () => /^Ready: API on (\S+),/m.exec(output.stdout);
      await eventually(() => hasEnded() || ready(), INSTALL_TIMEOUT_MS);
      if (hasEnded()) throw failure();
      return { stop, output, url: ready()[1], curl: /^ +(curl .*)/m.exec(output.stdout)?.[1] };
    },
  };
}
