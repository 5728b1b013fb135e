import { type ChildProcess, spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';

/** A program that a check started. It leads a process group, so that it can be killed whole if it hangs. */
export class Child {
  /** Gives what it printed, on either stream. */
  readonly ended: Promise<string>;
  private readonly child: ChildProcess;
  private readonly lines: string[] = [];
  private readonly events = new EventEmitter();
  private hasEnded = false;

  constructor(
    [program = '', ...args]: readonly string[],
    env: NodeJS.ProcessEnv,
    log: (line: string) => void,
  ) {
    const settings = Object.entries(env).map(([name, value]) => `${name}=${value}`);
    log(`$ ${[...settings, program, ...args].join(' ')}`);
    this.child = spawn(program, args, {
      env: { ...process.env, ...env },
      detached: true,
      // If this process is killed, the channel closes, which ends the server and the holder of memory.
      stdio: ['ignore', 'pipe', 'pipe', program === process.execPath ? 'ipc' : 'ignore'],
    });
    const note = (line: string): void => {
      log(line);
      this.lines.push(line);
      this.events.emit('change');
    };
    for (const stream of [this.child.stdout, this.child.stderr])
      createInterface(stream as Readable).on('line', note);
    this.child.on('error', ({ message }) => note(message));
    this.ended = new Promise((resolve) => {
      this.child.on('close', () => {
        this.hasEnded = true;
        this.events.emit('change');
        resolve(this.lines.join('\n'));
      });
    });
  }

  /** Waits for a line that matches, and gives its first group. Rejects if the program ends first. */
  async find(pattern: RegExp): Promise<string> {
    for (let at = 0; ; at++) {
      while (at === this.lines.length) {
        if (this.hasEnded)
          throw new Error(
            `It ended early: ${this.lines.findLast((line) => line.trim()) ?? this.child.signalCode}`,
          );
        await once(this.events, 'change');
      }
      const found = pattern.exec(this.lines[at] as string)?.[1];
      if (found !== undefined) return found;
    }
  }

  /** Waits for the line of JSON that it prints after this key. */
  async report<T>(key: string): Promise<T> {
    return JSON.parse(await this.find(new RegExp(`^${key} (\\{.*)`)));
  }

  async stop(): Promise<void> {
    const { pid } = this.child;
    try {
      if (pid !== undefined && !this.hasEnded) process.kill(-pid, 'SIGKILL');
    } catch {
      // It ended just now.
    }
    await this.ended;
  }
}
