import { type ChildProcess, type ForkOptions, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TensorlaneError } from '../../contracts/errors.ts';
import { compileCacheVariable, packagePath } from '../../contracts/installation.ts';
import type { Activity } from '../platform/activity.ts';
import type { WorkerSettings } from './settings.ts';

/** The one message from the supervisor to a serving process. */
export interface Assignment {
  readonly settings: WorkerSettings;
  /** Where the process keeps the list of the models that are running, for the supervisor to read if it dies. */
  readonly activityFile: string;
  /** Model versions, as `name/version`, that were running at a crash together with others. */
  readonly suspects: readonly string[];
  /** Model versions that must not be loaded, and why. */
  readonly setAside: Readonly<Record<string, string>>;
}

export type Report =
  | { readonly type: 'listening'; readonly httpPort: number | false; readonly grpcPort: number | false }
  /** Its first loads have ended, and it answers. */
  | { readonly type: 'ready' }
  /** It cannot serve, and another try would end the same way. */
  | { readonly type: 'refused'; readonly message: string };

/** Exits in a row, each soon after its start and with no model to blame, before the worker gives up. */
const MAX_UNEXPLAINED_EXITS = 5;
const SOON_MS = 60_000;
const RESTART_DELAY_MS = 250;

/** For the serving process. What the user has set is kept. */
const ENVIRONMENT: Readonly<Record<string, string>> = {
  // Every run of a model holds one of libuv's threads, which files, gzip and DNS also need.
  UV_THREADPOOL_SIZE: '16',
  // Without this limit, glibc gives each of those threads its own store of freed tensors.
  MALLOC_ARENA_MAX: String(Math.max(2, availableParallelism())),
};

const NODE_FLAGS: readonly string[] = [
  // A small collection would otherwise take every core, for no gain on a heap so small. Freeing buffers and marking
  // stay in the background, which gives 5 to 9% more small requests than `--single-threaded-gc`.
  '--no-parallel-scavenge',
  // Frequent small collections free buffers before their size sets off a full one. It also saves some 50 MB.
  '--max-semi-space-size=4',
  // platform/garbage.ts starts collections itself.
  '--expose-gc',
];

/** Starts a program of `dist/` that holds an engine, with the settings of Node and glibc that suit one. */
export function forkEngine(
  program: string,
  options: ForkOptions = {},
  args: readonly string[] = [],
): ChildProcess {
  return fork(packagePath('dist', program), args, {
    ...options,
    env: { ...ENVIRONMENT, ...process.env, ...options.env },
    execArgv: [...NODE_FLAGS, ...process.execArgv],
  });
}

/**
 * Logs the `warnings` about the settings, and runs the serving process, and a new one after each crash. Resolves once
 * SIGTERM or SIGINT has drained it. While settings are awaited, the first serving process loads its code.
 */
export async function supervise(
  awaited: WorkerSettings | Promise<WorkerSettings>,
  warnings: readonly string[],
): Promise<void> {
  const ahead = awaited instanceof Promise ? forkServing(['--ahead']) : undefined;
  let folder: string | undefined;
  try {
    const settings = await awaited;
    for (const warning of warnings) await log(settings, 'warn', warning);
    folder = mkdtempSync(join(tmpdir(), 'tensorlane-'));
    await new Supervisor(settings, join(folder, 'activity')).run(ahead);
  } finally {
    ahead?.child.kill('SIGKILL');
    if (folder !== undefined) rmSync(folder, { recursive: true, force: true });
  }
}

interface ServingProcess {
  readonly child: ChildProcess;
  /** How it ended. */
  readonly ending: Promise<string>;
}

/** The process does nothing that can be seen until it is sent its assignment. */
function forkServing(args: readonly string[] = []): ServingProcess {
  const child = forkEngine('serving.js', { env: compileCacheVariable() }, args);
  const ending = once(child, 'close').then(([code, signal]) => signal ?? `exit code ${code}`);
  // A failure to start it is reported to whoever awaits its ending, which may be later or never.
  ending.catch(() => {});
  return { child, ending };
}

/** A supervisor seldom has anything to say, and the logger would delay every start and stay in its memory. */
async function log(settings: WorkerSettings, level: 'warn' | 'error', message: string): Promise<void> {
  const { createLogger } = await import('../platform/log.ts');
  createLogger(settings.log)[level](message);
}

class Supervisor {
  private record: CrashRecord = CLEAN_RECORD;
  private child: ChildProcess | undefined;
  private stopping = false;

  constructor(
    private settings: WorkerSettings,
    private readonly activityFile: string,
  ) {}

  async run(first?: ServingProcess): Promise<void> {
    process.on('SIGTERM', () => this.stop());
    // `tensorlane dev` holds a channel open to its worker, which must not outlive it.
    process.on('disconnect', () => this.stop());
    process.channel?.unref();
    if (process.send !== undefined && !process.connected) return;
    // A second Ctrl-C does not wait.
    process.on('SIGINT', () => (this.stopping ? this.child?.kill('SIGKILL') : this.stop()));

    for (let unexplained = 0, next = first; !this.stopping; next = undefined) {
      const start = Date.now();
      const ending = await this.serve(next ?? forkServing());
      if (this.stopping) return;

      const activity = this.readActivity();
      unexplained = activity.running.length > 0 || Date.now() - start > SOON_MS ? 0 : unexplained + 1;
      if (unexplained === MAX_UNEXPLAINED_EXITS) {
        throw new TensorlaneError(
          'internal',
          `The serving process keeps ending (${ending}). Its last log lines are above.`,
        );
      }
      this.record = blame(this.record, activity, Date.now());
      const during = activity.running.length > 0 ? ` while running ${activity.running.join(' and ')}` : '';
      const how = activity.hung ? 'hung' : `ended (${ending})`;
      await log(this.settings, 'error', `The serving process ${how}${during}. Starting another.`);
      await sleep(RESTART_DELAY_MS * unexplained);
    }
  }

  /** Runs one serving process to its end, and returns how it ended. */
  private async serve({ child, ending }: ServingProcess): Promise<string> {
    rmSync(this.activityFile, { force: true });
    const { settings, activityFile } = this;
    const { suspects, setAside } = this.record;
    let refusal: string | undefined;
    this.child = child;
    child.on('message', (report: Report) => {
      if (report.type === 'refused') refusal = report.message;
      // A parent with a channel, such as `tensorlane bench`, learns when and where the worker answers.
      else if (report.type === 'ready')
        process.send?.({ httpPort: this.settings.httpPort, grpcPort: this.settings.grpcPort }, () => {});
      // The next process must take the same ports, even if they were picked at random.
      else this.settings = { ...this.settings, httpPort: report.httpPort, grpcPort: report.grpcPort };
    });
    // Sending fails if the child has died already, which its `close` event reports.
    child.send({ settings, activityFile, suspects, setAside } satisfies Assignment, () => {});

    await ending;
    if (refusal !== undefined) throw new TensorlaneError('precondition', refusal);
    return ending;
  }

  private stop(): void {
    if (this.stopping) return;
    this.stopping = true;
    this.child?.kill('SIGTERM');
    const { drainSeconds } = this.settings;
    setTimeout(() => {
      void log(this.settings, 'error', `Work was still running after ${drainSeconds} s, and was cut off.`);
      process.exitCode = 1;
      this.child?.kill('SIGKILL');
    }, drainSeconds * 1000).unref();
  }

  private readActivity(): Activity {
    try {
      return JSON.parse(readFileSync(this.activityFile, 'utf8').split('\n')[0] as string);
    } catch {
      return { running: [] };
    }
  }
}

/** This many crashes and hangs within the window set a model version aside. */
const STRIKES = 3;
const WINDOW_MS = 6 * 3600_000;

export interface CrashRecord extends Pick<Assignment, 'suspects' | 'setAside'> {
  /** When each model version crashed or hung the runtime, with no other running. */
  readonly strikes: Readonly<Record<string, readonly { time: number; how: 'crashed' | 'hung' }[]>>;
}

export const CLEAN_RECORD: CrashRecord = { strikes: {}, suspects: [], setAside: {} };

/** Only a model that ran alone is blamed. Several become suspects, which then run one at a time. */
export function blame(record: CrashRecord, { running, hung }: Activity, now: number): CrashRecord {
  const [culprit, another] = running;
  if (culprit === undefined) return record;
  if (another !== undefined) return { ...record, suspects: [...new Set([...record.suspects, ...running])] };

  const earlier = (record.strikes[culprit] ?? []).filter(({ time }) => now - time < WINDOW_MS);
  const recent = [...earlier, { time: now, how: hung ? 'hung' : 'crashed' } as const];
  const strikes = { ...record.strikes, [culprit]: recent };
  if (recent.length < STRIKES) return { ...record, strikes };
  const ways = [...new Set(recent.map(({ how }) => how))].sort().join(' or ');
  const reason = `It ${ways} the runtime ${STRIKES} times. Publish a new version, or restart the worker to try it again.`;
  return { strikes, suspects: [], setAside: { ...record.setAside, [culprit]: reason } };
}
