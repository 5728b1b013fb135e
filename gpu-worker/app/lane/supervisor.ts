/** Runs the lane's engine in a child process, so that a crash or a hang is answered, counted, and costs one request. */
import type { ChildProcess } from 'node:child_process';
import { accessSync, constants, existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import type { Unfit } from '../../../contracts/fleet/lane.ts';
import { cachePath } from '../../../contracts/installation.ts';
import { Rpc } from '../../platform/rpc.ts';
import { forkEngine } from '../supervisor.ts';
import { type EngineMethods, encodeHead, processChannel, type SupervisorMethods } from './protocol.ts';
import type { Invocation } from './runtime-api.ts';

/** The end of Lambda's time is kept for answering in place of an engine that hangs, and for recording that. */
const RESERVED_MS = 15_000;

interface EngineProcess {
  readonly child: ChildProcess;
  readonly rpc: Rpc<EngineMethods>;
  /** Resolves once the process has gone, with its signal or exit code. */
  readonly exited: Promise<string>;
}

/** The invocation in hand. */
interface Work extends Invocation {
  model?: string;
  timer?: NodeJS.Timeout;
  /** The time limit that the engine has passed, if it has. */
  overdueSeconds?: number;
}

export class LaneSupervisor {
  private engine: EngineProcess = this.startEngine();
  private work: Work | undefined;

  /** Resolves once the invocation has its response, and the process may be frozen. */
  async serve(invocation: Invocation): Promise<void> {
    // An engine that has ended between invocations is no fault of this one's model.
    if (!this.engine.child.connected) this.engine = this.startEngine();
    const work: Work = { ...invocation };
    this.work = work;
    try {
      await this.engine.rpc.call('invoke', { payload: work.payload, seconds: this.allow(work, Infinity) });
      clearTimeout(work.timer);
    } catch {
      clearTimeout(work.timer);
      await this.recover(work);
    }
  }

  /** Gives the engine this long from now, or what Lambda leaves if that is less. Returns the seconds given. */
  private allow(work: Work, wantedSeconds: number): number {
    const seconds = Math.min(wantedSeconds, (work.deadline - RESERVED_MS - Date.now()) / 1000);
    clearTimeout(work.timer);
    work.timer = setTimeout(() => {
      work.overdueSeconds = Math.round(seconds);
      this.engine.child.kill('SIGKILL');
    }, seconds * 1000);
    return seconds;
  }

  private async recover({ response, model, overdueSeconds }: Work): Promise<void> {
    this.engine.child.kill('SIGKILL');
    const unfit = explainInterruption(await this.engine.exited, overdueSeconds);
    const msg = `${model ?? 'An invocation'} was interrupted. ${unfit.reason}`;
    process.stderr.write(`${JSON.stringify({ level: 'error', time: new Date().toISOString(), msg })}\n`);

    const brokeOff = response.hasBegun;
    if (!brokeOff) await response.write(encodeHead({ outcome: 'declined', ...unfit }));
    await response.end(brokeOff ? unfit.reason : undefined);
    if (model === undefined) return;
    this.engine = this.startEngine();
    // The engine logs why a record could not be stored.
    await this.engine.rpc.call('recordInterruption', { model, unfit }).catch(() => {});
  }

  private startEngine(): EngineProcess {
    const env = {
      ...emptyScratchFolder(),
      TENSORLANE_CUDA: '0',
      TENSORLANE_PUBLISHED_ENVIRONMENTS_ONLY: '1',
      TENSORLANE_RUN_THREADS: String(availableParallelism()),
    };
    const child = forkEngine('lane-engine.js', { env, serialization: 'advanced' });
    const exited = new Promise<string>((settle) => {
      child.once('exit', (code, signal) => settle(signal ?? `exit code ${code}`));
    });
    // The engine calls these only while it has an invocation.
    const current = (): Work => this.work as Work;
    const methods: SupervisorMethods = {
      watch: ({ model, seconds }) => {
        current().model = model;
        this.allow(current(), seconds);
      },
      write: (bytes) => {
        this.allow(current(), Infinity);
        return current().response.write(bytes);
      },
      end: () => current().response.end(),
    };
    return { child, exited, rpc: new Rpc(processChannel(child), methods) };
  }
}

/**
 * Only `/tmp` can be written, so an engine's cache is there, with a link to the runtimes of the image. Whatever an
 * earlier engine left half done is removed. Returns the variables that lead every part there.
 */
function emptyScratchFolder(): Record<string, string> {
  const root = join(tmpdir(), 'tensorlane-lane');
  const folders = {
    TENSORLANE_CACHE_DIR: join(root, 'cache'),
    HOME: join(root, 'home'),
    TMPDIR: join(root, 'tmp'),
  };
  rmSync(root, { recursive: true, force: true, maxRetries: 3 });
  for (const folder of Object.values(folders)) mkdirSync(folder, { recursive: true });
  const runtimes = cachePath('runtimes');
  // Under `dev` the runtimes are fetched on first use, and the link must lead somewhere.
  if (!existsSync(runtimes)) mkdirSync(runtimes, { recursive: true });
  symlinkSync(resolve(runtimes), join(folders.TENSORLANE_CACHE_DIR, 'runtimes'));
  const { HOME = '' } = process.env;
  // Under `dev`, the user's own settings for npm and pip are needed to fetch them.
  return isWritable(HOME) ? { ...folders, HOME } : folders;
}

function isWritable(folder: string): boolean {
  try {
    accessSync(folder, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

function explainInterruption(ending: string, overdueSeconds: number | undefined): Unfit {
  if (overdueSeconds !== undefined)
    return { kind: 'too-slow', reason: `It took over ${overdueSeconds} s on the CPU lane, and was stopped.` };
  const how = ending === 'SIGKILL' ? 'was killed, as happens when memory runs out' : `ended with ${ending}`;
  return { kind: 'fails-here', reason: `Its process on the CPU lane ${how}.` };
}
