import { fileURLToPath } from 'node:url';
import { messageOf } from '../../contracts/errors.ts';
import { packagePath } from '../../contracts/installation.ts';
import { Child } from './child.ts';
import { type Models, type Variant, variantsOf } from './models.ts';
import type { Report, Row } from './report.ts';
import { Server } from './server.ts';

export interface Plan {
  readonly cpu: boolean;
  readonly tiny: boolean;
  readonly models: Models;
  readonly repository: string;
  /** How long each measurement lasts. */
  readonly seconds: number;
}

export interface Measured {
  readonly figure: string;
  readonly met: boolean;
}

export const NEEDS_GPU: Measured = { figure: 'needs a GPU', met: false };

/** What checks work with: programs, servers and the report. When a check runs out of time, its lab is closed. */
export class Lab {
  readonly plan: Plan;
  private readonly report: Report;
  private readonly children: Child[] = [];
  private shared: Promise<Server> | undefined;
  private closed = false;

  constructor(plan: Plan, report: Report) {
    this.plan = plan;
    this.report = report;
  }

  /** A CPU computes in float32 whatever the setting, so there the variants at fp16 are left out. */
  variants(subject: string): Variant[] {
    const all = variantsOf(this.plan.models);
    if (!this.plan.cpu) return all;
    this.note(`${subject} at fp16`, 'skipped', 'needs a GPU');
    return all.filter(({ precision }) => precision === 'fp32');
  }

  note(subject: string, result: Row['result'], figure: string, limit = ''): void {
    this.requireOpen();
    this.report.add(subject, { result, figure, limit });
  }

  /** Adds a row, which fails if `measure` rejects. */
  async judge(subject: string, limit: string, measure: () => Promise<Measured>): Promise<void> {
    const { figure, met } = await measure().catch((error: unknown) => ({
      figure: messageOf(error),
      met: false,
    }));
    this.note(subject, met ? 'passed' : 'failed', figure, limit);
  }

  /** For a limit that means nothing on a CPU. There the figure is still taken, and only an error fails. */
  async judgeOnGpu(subject: string, limit: string, measure: () => Promise<Measured>): Promise<void> {
    if (!this.plan.cpu) return this.judge(subject, limit, measure);
    await measure().then(
      ({ figure }) => this.note(subject, 'skipped', figure, limit),
      (error: unknown) => this.note(subject, 'failed', messageOf(error), limit),
    );
  }

  start(command: readonly string[], env: NodeJS.ProcessEnv = {}): Child {
    this.requireOpen();
    const child = new Child(command, env, (line) => this.report.log(line));
    this.children.push(child);
    return child;
  }

  /** Starts another of the programs that were built with this one. */
  startProgram(name: string, argument: object, env?: NodeJS.ProcessEnv): Child {
    const script = fileURLToPath(new URL(`${name}.mjs`, import.meta.url));
    return this.start([process.execPath, script, JSON.stringify(argument)], env);
  }

  tensorlane(args: readonly string[], env?: NodeJS.ProcessEnv): Child {
    return this.start([process.execPath, packagePath('dist/tensorlane.js'), ...args], env);
  }

  /** The server that checks share, so that each model loads once. */
  server(): Promise<Server> {
    this.shared ??= this.serve([this.plan.repository]);
    return this.shared;
  }

  /** Gives its memory back to the GPU. */
  async stopServer(): Promise<void> {
    const server = await this.shared?.catch(() => undefined);
    this.shared = undefined;
    await server?.stop();
  }

  async serve(locations: readonly string[], env?: NodeJS.ProcessEnv): Promise<Server> {
    const where = ['--host=127.0.0.1', '--port=0', '--grpc-port=0', '--log-format=text', '--log-level=info'];
    const child = this.tensorlane(['serve', ...locations, '--model-control-mode=explicit', ...where], env);
    return new Server(child, Number(await child.find(/Ready: REST on \S+:(\d+)/)));
  }

  /** Kills every program at once. Whatever its checks go on to do throws. */
  async close(): Promise<void> {
    this.closed = true;
    await Promise.all(this.children.map((child) => child.stop()));
  }

  private requireOpen(): void {
    if (this.closed) throw new Error('The check was given up.');
  }
}
