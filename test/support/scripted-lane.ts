import { crc32 } from 'node:zlib';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { LaneClient } from '../../functions/lane-client.ts';
import { startMock } from './gateway.ts';

/** One message of AWS's event stream: two lengths, a checksum, string headers, the payload and another checksum. */
function frame(type, payload) {
  const headers = Buffer.concat(
    Object.entries({ ':message-type': 'event', ':event-type': type }).map(([name, value]) =>
      Buffer.from([name.length, ...Buffer.from(name), 7, 0, value.length, ...Buffer.from(value)]),
    ),
  );
  const message = Buffer.concat([Buffer.alloc(12), headers, Buffer.from(payload), Buffer.alloc(4)]);
  message.writeUInt32BE(message.length, 0);
  message.writeUInt32BE(headers.length, 4);
  message.writeUInt32BE(crc32(message.subarray(0, 8)), 8);
  message.writeUInt32BE(crc32(message.subarray(0, -4)), message.length - 4);
  return message;
}

export const headLine = (head) => `${JSON.stringify(head)}\n`;
export const done = () => ({ chunks: [headLine({ outcome: 'done' })] });
export const declined = (kind, reason) => ({ chunks: [headLine({ outcome: 'declined', kind, reason })] });

export function answered(body, { status = 200, cold = false } = {}) {
  const headers = { 'content-type': 'application/json', 'content-length': String(Buffer.byteLength(body)) };
  return { chunks: [headLine({ outcome: 'answered', status, headers, cold }), body] };
}

/**
 * Lambda's InvokeWithResponseStream on a loopback port, behind the real SDK. `script(event)`, which a test may replace,
 * gives `{chunks, error?}` for a call that runs, or `{status, type}` for one that Lambda refuses.
 */
export async function startScriptedLane(script) {
  const lane = { script, events: [] };
  const mock = await startMock(async (request, response) => {
    if (request.method === 'GET') return '{}';
    const event = JSON.parse(request.body);
    lane.events.push(event);
    const { chunks, error, status, type } = await lane.script(event);
    if (status)
      return void response.writeHead(status, { 'x-amzn-errortype': type }).end('{"message":"role/secret"}');
    response.writeHead(200, { 'content-type': 'application/vnd.amazon.eventstream' });
    for await (const chunk of chunks) response.write(frame('PayloadChunk', chunk));
    response.end(frame('InvokeComplete', JSON.stringify({ ErrorCode: error })));
  });
  const credentials = { accessKeyId: 'test', secretAccessKey: 'test' };
  const lambda = new LambdaClient({ endpoint: mock.url, region: 'us-east-1', credentials, maxAttempts: 1 });
  return Object.assign(lane, { mock, client: new LaneClient(lambda, 'lane') });
}
