/** One of a function's execution environments: a process, and the Runtime API from which it takes its invocations. */
import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { close, LOOPBACK, listen } from '../listen.ts';

const INVOCATIONS_PATH = '/2018-06-01/runtime/invocation';

export interface FunctionSettings {
  /** The program and its arguments. It must speak the Runtime API. */
  readonly command: readonly string[];
  /** All the variables of the environment with this number, which counts from 0. Lambda's own are added. */
  readonly env: (index: number) => NodeJS.ProcessEnv;
  readonly memoryMb: number;
  readonly timeoutSeconds: number;
  readonly stdio: StdioOptions;
  readonly onStart?: (process: ChildProcess) => void;
  /** Told of the moments at which Lambda would freeze a process and thaw it. */
  readonly onIdle?: (process: ChildProcess) => void;
  readonly onInvoke?: (process: ChildProcess) => void;
}

/** Lambda's account of an invocation that did not end well. */
export interface FunctionError {
  readonly errorType: string;
  readonly errorMessage: string;
}

/** Where an invocation's response goes. `end` is called once. */
export interface ResponseSink {
  write(chunk: Buffer): Promise<void>;
  end(error?: FunctionError): void;
}

interface Invocation {
  readonly id: string;
  readonly payload: Buffer;
  readonly deadline: number;
  /** Absent once the response has ended. */
  sink: ResponseSink | undefined;
  isDelivered: boolean;
  readonly finish: () => void;
}

export class ExecutionEnvironment {
  private readonly server: Server = createServer((request, response) => {
    this.route(request, response).catch(() => response.destroy());
  });
  private address: string | undefined;
  private child: ChildProcess | undefined;
  private exited: Promise<void> = Promise.resolve();
  private invocation: Invocation | undefined;
  /** The runtime's unanswered request for its next invocation. */
  private poll: ServerResponse | undefined;

  constructor(
    private readonly settings: FunctionSettings,
    private readonly index: number,
  ) {
    this.server.requestTimeout = 0;
  }

  /** Takes one invocation at a time. Resolves once the runtime asks for the next, or has ended. */
  async invoke(payload: Buffer, sink: ResponseSink): Promise<void> {
    const { timeoutSeconds } = this.settings;
    this.address ??= new URL(await listen(this.server, LOOPBACK, 0, '')).host;
    const finished = new Promise<void>((finish) => {
      const deadline = Date.now() + timeoutSeconds * 1000;
      this.invocation = { id: randomUUID(), payload, deadline, sink, isDelivered: false, finish };
    });
    const timer = setTimeout(() => {
      this.endResponse({
        errorType: 'Sandbox.Timedout',
        errorMessage: `Task timed out after ${timeoutSeconds} seconds`,
      });
      this.child?.kill('SIGKILL');
    }, timeoutSeconds * 1000);
    if (this.child === undefined) this.startProcess();
    else this.settings.onInvoke?.(this.child);
    this.deliver();
    await finished;
    clearTimeout(timer);
  }

  async stop(): Promise<void> {
    if (this.child !== undefined) this.settings.onInvoke?.(this.child);
    this.child?.kill('SIGKILL');
    await Promise.all([this.exited, close(this.server)]);
  }

  private startProcess(): void {
    const {
      command: [program = '', ...args],
      env,
      memoryMb,
      stdio,
    } = this.settings;
    const own = { AWS_LAMBDA_RUNTIME_API: this.address, AWS_LAMBDA_FUNCTION_MEMORY_SIZE: String(memoryMb) };
    const child = spawn(program, args, { env: { ...env(this.index), ...own }, stdio });
    this.child = child;
    this.settings.onStart?.(child);
    this.exited = new Promise<string>((resolve) => {
      child.once('error', ({ message }) => resolve(message));
      child.once('exit', (code, signal) => resolve(signal ? `signal: ${signal}` : `exit status ${code}`));
    }).then((ending) => {
      this.child = undefined;
      this.poll = undefined;
      this.endResponse({
        errorType: 'Runtime.ExitError',
        errorMessage: `Runtime exited with error: ${ending}`,
      });
      this.finishInvocation();
    });
  }

  private async route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { invocation } = this;
    const call = `${request.method} ${request.url}`;
    if (call === `GET ${INVOCATIONS_PATH}/next`) {
      this.poll = response;
      if (!invocation?.isDelivered) return this.deliver();
      this.endResponse({
        errorType: 'Runtime.NoResponse',
        errorMessage: 'The runtime did not end its response.',
      });
      if (this.child !== undefined) this.settings.onIdle?.(this.child);
      return this.finishInvocation();
    }
    if (invocation?.sink === undefined || call !== `POST ${INVOCATIONS_PATH}/${invocation.id}/response`)
      return void response.writeHead(403).end('{"errorType":"InvalidStateTransition"}');

    for await (const chunk of request) await invocation.sink?.write(chunk);
    const error = request.trailers['lambda-runtime-function-error-body'];
    this.endResponse(error ? JSON.parse(Buffer.from(error, 'base64').toString()) : undefined);
    response.writeHead(202).end('{"status":"OK"}');
  }

  private deliver(): void {
    const { invocation, poll } = this;
    if (invocation === undefined || poll === undefined) return;
    invocation.isDelivered = true;
    this.poll = undefined;
    const { id, deadline, payload } = invocation;
    poll
      .writeHead(200, { 'lambda-runtime-aws-request-id': id, 'lambda-runtime-deadline-ms': deadline })
      .end(payload);
  }

  private endResponse(error?: FunctionError): void {
    this.invocation?.sink?.end(error);
    if (this.invocation !== undefined) this.invocation.sink = undefined;
  }

  private finishInvocation(): void {
    this.invocation?.finish();
    this.invocation = undefined;
  }
}
