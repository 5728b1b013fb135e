import { TensorlaneError } from '../../contracts/errors.ts';
import type { UploadOrder } from '../../contracts/http/gateway-api.ts';
import { GATEWAY_LIMITS, LIMITS } from '../../contracts/limits.ts';
import { type ModelPath, parseModelPath } from './model-path.ts';
import type { GatewayRequest } from './route.ts';

const EXAMPLE =
  '{"path":"/v1/models/NAME:predict","sizeBytes":11000000,"headers":{"content-type":"application/json"}}';

export interface PlannedUpload extends Pick<GatewayRequest, 'path' | 'query' | 'headers'> {
  readonly model: ModelPath;
  readonly sizeBytes: number;
}

export function readUploadOrder(body: Buffer): PlannedUpload {
  const { path: target, sizeBytes, headers = {} } = parse(body);
  const [, path = '', query = ''] = /^([^?]*)\??(.*)$/.exec(typeof target === 'string' ? target : '') ?? [];
  const route = parseModelPath(path);
  if (!route?.infers) throw invalid('"path" must be a route that runs a model');
  if (sizeBytes === undefined || !Number.isInteger(sizeBytes) || sizeBytes < 0) {
    throw invalid('"sizeBytes" must be the exact size of the body that you will upload');
  }
  if (sizeBytes > LIMITS.requestBytes) {
    const remedy = 'Split it, or drop it in the bucket as a batch job.';
    throw new TensorlaneError(
      'too-large',
      `A request has at most ${LIMITS.requestBytes} bytes, not ${sizeBytes}. ${remedy}`,
    );
  }
  if (
    typeof headers !== 'object' ||
    headers === null ||
    Object.values(headers).some((value) => typeof value !== 'string')
  ) {
    throw invalid('"headers" must map names to text');
  }
  const lowerCased = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]);
  return {
    model: route,
    sizeBytes,
    path,
    query: new URLSearchParams(query),
    headers: Object.fromEntries(lowerCased),
  };
}

function parse(body: Buffer): Partial<UploadOrder> {
  if (body.length > GATEWAY_LIMITS.uploadOrderBytes)
    throw invalid('This route takes a description of the request, not the request');
  try {
    return JSON.parse(body.toString()) ?? {};
  } catch {
    throw invalid('The body is not JSON');
  }
}

function invalid(problem: string): TensorlaneError {
  return new TensorlaneError('invalid', `${problem}. For example: ${EXAMPLE}`);
}
