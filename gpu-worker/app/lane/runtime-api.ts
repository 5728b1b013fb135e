/**
 * The two calls of Lambda's Runtime API that the lane makes. AWS's own client compiles curl as it installs, and runs
 * the handler in the process that talks to Lambda, where a crash could not be answered.
 */
import { once } from 'node:events';
import { Agent, type ClientRequest, type IncomingMessage, request } from 'node:http';
import { buffer } from 'node:stream/consumers';

const ERROR_TYPE_TRAILER = 'lambda-runtime-function-error-type';
const ERROR_BODY_TRAILER = 'lambda-runtime-function-error-body';

const agent = new Agent({ keepAlive: true });

export interface Invocation {
  /** The event, as JSON. */
  readonly payload: Buffer;
  /** When Lambda ends the execution environment, in milliseconds since the epoch. */
  readonly deadline: number;
  readonly response: ResponseStream;
}

/** Tells Lambda that this process is idle, and may be frozen until it has an event. `address` is `HOST:PORT`. */
export async function nextInvocation(address: string): Promise<Invocation> {
  const base = `http://${address}/2018-06-01/runtime/invocation`;
  const [reply] = (await once(request(`${base}/next`, { agent }).end(), 'response')) as [IncomingMessage];
  const payload = await buffer(reply);
  if (reply.statusCode !== 200)
    throw new Error(`Lambda's Runtime API answered ${reply.statusCode}: ${payload}`);
  const id = encodeURIComponent(String(reply.headers['lambda-runtime-aws-request-id']));
  const deadline = Number(reply.headers['lambda-runtime-deadline-ms']);
  return { payload, deadline, response: new ResponseStream(`${base}/${id}/response`) };
}

/** An invocation's response, whose bytes reach the caller as they are written. */
export class ResponseStream {
  private post: ClientRequest | undefined;
  private closed: Promise<unknown> = Promise.resolve();

  constructor(private readonly url: string) {}

  get hasBegun(): boolean {
    return this.post !== undefined;
  }

  /** Resolves once the bytes have left, or never will because Lambda has hung up. */
  async write(bytes: Uint8Array): Promise<void> {
    const post = this.open();
    await new Promise<void>((resolve) => {
      const settle = (): void => {
        post.off('close', settle);
        resolve();
      };
      post.once('close', settle).write(bytes, settle);
    });
  }

  /** A `failure` tells the caller that the bytes so far are not the whole. Only the first call counts. */
  async end(failure?: string): Promise<void> {
    const post = this.open();
    if (failure !== undefined && !post.writableEnded) {
      const error = { errorType: 'Lane.Interrupted', errorMessage: failure };
      const body = Buffer.from(JSON.stringify(error)).toString('base64');
      post.addTrailers({ [ERROR_TYPE_TRAILER]: error.errorType, [ERROR_BODY_TRAILER]: body });
    }
    post.end();
    await this.closed;
  }

  private open(): ClientRequest {
    if (this.post !== undefined) return this.post;
    const headers = {
      'lambda-runtime-function-response-mode': 'streaming',
      'transfer-encoding': 'chunked',
      'content-type': 'application/octet-stream',
      trailer: `${ERROR_TYPE_TRAILER}, ${ERROR_BODY_TRAILER}`,
    };
    const post = request(this.url, { method: 'POST', headers, agent });
    this.post = post;
    // A response that Lambda refuses is lost to its caller alone, and the next invocation can still be served.
    post.on('response', (reply) => reply.resume()).on('error', () => {});
    this.closed = new Promise((resolve) => post.once('close', resolve));
    return post;
  }
}
