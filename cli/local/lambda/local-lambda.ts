/** Stands in for Lambda with one function, which the AWS SDK reaches through `InvokeWithResponseStream`. */
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { crc32 } from 'node:zlib';
import pLimit from 'p-limit';
import { kindOf, TensorlaneError } from '../../../contracts/errors.ts';
import { readBody } from '../http-front.ts';
import { close, foreignPageReason, LOOPBACK, listen } from '../listen.ts';
import { ExecutionEnvironment, type FunctionSettings, type ResponseSink } from './execution-environment.ts';

const MAX_PAYLOAD_BYTES = 6 * 2 ** 20;
/** Invocations that may wait for an environment. Past that they are throttled, as on an account at its limit. */
const MAX_WAITING = 1000;
const STRING_HEADER = 7;

export interface LocalLambdaSettings extends FunctionSettings {
  readonly functionName: string;
  /** Lambda would start an environment for each invocation at once. One machine has this many, and the rest wait. */
  readonly environments: number;
}

export interface LocalLambda {
  readonly endpoint: string;
  stop(): Promise<void>;
}

export async function startLocalLambda(settings: LocalLambdaSettings): Promise<LocalLambda> {
  const all = Array.from(
    { length: settings.environments },
    (_, index) => new ExecutionEnvironment(settings, index),
  );
  /** The one that was used last comes first, so that light traffic keeps to one process. */
  const idle = [...all];
  const limit = pLimit(all.length);
  let stopped = false;

  async function invoke(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const path = `/2021-11-15/functions/${encodeURIComponent(settings.functionName)}/response-streaming-invocations`;
    if (foreignPageReason(request.headers, []) !== undefined)
      return refuse(response, 403, 'AccessDeniedException');
    if (request.method !== 'POST' || request.url !== path)
      return refuse(response, 404, 'ResourceNotFoundException');
    const payload = await readBody(request, MAX_PAYLOAD_BYTES, () => new TensorlaneError('too-large', ''));
    if (limit.pendingCount >= MAX_WAITING) return refuse(response, 429, 'TooManyRequestsException');
    await limit(async () => {
      if (stopped || response.destroyed) return;
      const environment = idle.shift() as ExecutionEnvironment;
      await environment.invoke(payload, eventStream(response)).finally(() => idle.unshift(environment));
    });
  }

  const server = createServer((request, response) => {
    invoke(request, response).catch((error: unknown) => {
      if (kindOf(error) === 'too-large') refuse(response, 413, 'RequestTooLargeException');
      else response.destroy();
    });
  });
  return {
    endpoint: await listen(server, LOOPBACK, 0, ''),
    async stop(): Promise<void> {
      stopped = true;
      await Promise.all([close(server), ...all.map((environment) => environment.stop())]);
    },
  };
}

function refuse(response: ServerResponse, status: number, type: string): void {
  response.writeHead(status, { 'content-type': 'application/json', 'x-amzn-errortype': type });
  response.end(JSON.stringify({ message: type }));
}

/** As on Lambda, the function goes on to its end even if the caller has gone. */
function eventStream(response: ServerResponse): ResponseSink {
  response.setHeader('content-type', 'application/vnd.amazon.eventstream');
  return {
    write: (chunk) =>
      new Promise((resolve) => {
        const settle = (): void => {
          response.off('close', settle);
          resolve();
        };
        response.once('close', settle).write(eventOf('PayloadChunk', chunk), settle);
      }),
    end(error): void {
      const complete = error ? { ErrorCode: error.errorType, ErrorDetails: JSON.stringify(error) } : {};
      response.end(eventOf('InvokeComplete', Buffer.from(JSON.stringify(complete))));
    },
  };
}

/** One message of AWS's event stream encoding: two lengths and their checksum, headers, payload, and the whole's checksum. */
function eventOf(type: string, payload: Buffer): Buffer {
  const headers = Buffer.concat([headerOf(':message-type', 'event'), headerOf(':event-type', type)]);
  const message = Buffer.concat([Buffer.alloc(12), headers, payload, Buffer.alloc(4)]);
  message.writeUInt32BE(message.length, 0);
  message.writeUInt32BE(headers.length, 4);
  message.writeUInt32BE(crc32(message.subarray(0, 8)), 8);
  message.writeUInt32BE(crc32(message.subarray(0, -4)), message.length - 4);
  return message;
}

/** For names and values of ASCII, under 256 characters. */
function headerOf(name: string, value: string): Buffer {
  return Buffer.from([
    name.length,
    ...Buffer.from(name),
    STRING_HEADER,
    0,
    value.length,
    ...Buffer.from(value),
  ]);
}
