/**
 * Plays Lambda for the built gateway function and for a bare proxy: the same event, one request at a time, with
 * each answer checked. The two take turns, so that a change in the machine's speed falls on both.
 */
import { Agent, request } from 'node:http';
import { Writable } from 'node:stream';
import { pathToFileURL } from 'node:url';
import { packagePath } from '../../../contracts/installation.ts';
import type { GatewayEvent } from '../../../functions/gateway/event.ts';

export interface Trial {
  readonly url: string;
  readonly body: string;
  readonly expected: string;
}

/** The mean time of a request. */
export interface Timing {
  readonly proxyMs: number;
  readonly functionMs: number;
}

type Handler = (event: GatewayEvent, response: Writable, context: object) => Promise<void>;

const WARM_UP_ROUNDS = 20;
const ROUNDS = 50;
const REQUESTS_PER_ROUND = 200;
const PRELUDE_END = '\0'.repeat(8);

const { url, body, expected }: Trial = JSON.parse(process.argv[2] ?? '');
const { hostname: host, port, pathname: path } = new URL(url);
const encoded = Buffer.from(body).toString('base64');
const agent = new Agent({ keepAlive: true });

function withPrelude(response: Writable, prelude: object): Writable {
  response.write(JSON.stringify(prelude) + PRELUDE_END);
  return response;
}

/** The least that a function can do: one known worker, and no routing, deadline, retry or log. */
function bareProxy(event: GatewayEvent, response: Writable): Promise<void> {
  return new Promise((resolve, reject) => {
    request({ host, port, method: event.httpMethod, path: event.path, agent }, (reply) => {
      const prelude = { statusCode: reply.statusCode, headers: reply.headers };
      reply.pipe(withPrelude(response, prelude)).on('finish', resolve);
    })
      .on('error', reject)
      .end(Buffer.from(event.body ?? '', 'base64'));
  });
}

class Collector extends Writable {
  text = '';

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    this.text += chunk;
    done();
  }
}

/** The event has the headers that API Gateway passes on from a signed call. */
function newEvent(): GatewayEvent {
  return {
    httpMethod: 'POST',
    path,
    headers: {
      Accept: '*/*',
      'Accept-Encoding': 'gzip, deflate',
      'Content-Type': 'application/json',
      Host: 'api.example',
      Prefer: 'respond-async, wait=120',
      'User-Agent': 'node',
      'X-Amz-Date': '20260101T000000Z',
      'X-Amzn-Trace-Id': 'Root=1-00000000-000000000000000000000000',
      'X-Forwarded-For': '192.0.2.1',
      'X-Forwarded-Port': '443',
      'X-Forwarded-Proto': 'https',
    },
    body: encoded,
    isBase64Encoded: true,
    requestContext: { requestId: '00000000-0000-0000-0000-000000000000', stage: 'api', path: `/api${path}` },
  };
}

async function timeRound(handler: Handler): Promise<number> {
  const start = performance.now();
  for (let count = 0; count < REQUESTS_PER_ROUND; count++) {
    const response = new Collector();
    await handler(newEvent(), response, {});
    const { text } = response;
    if (!text.startsWith('{"statusCode":200') || !text.endsWith(PRELUDE_END + expected))
      throw new Error(`Expected ${expected}, and got ${text}`);
  }
  return performance.now() - start;
}

Object.assign(globalThis, {
  awslambda: { streamifyResponse: (handler: Handler) => handler, HttpResponseStream: { from: withPrelude } },
});
const bundle = pathToFileURL(packagePath('dist/functions/gateway/index.mjs'));
const { handler }: { handler: Handler } = await import(bundle.href);

const contenders = [bareProxy, handler].map((run) => ({ run, totalMs: 0 }));
for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
  for (const contender of round % 2 === 0 ? contenders : contenders.toReversed()) {
    const ms = await timeRound(contender.run);
    if (round >= 0) contender.totalMs += ms;
  }
}
const [proxyMs = 0, functionMs = 0] = contenders.map(({ totalMs }) => totalMs / ROUNDS / REQUESTS_PER_ROUND);
process.send?.({ proxyMs, functionMs } satisfies Timing, () => process.exit());
