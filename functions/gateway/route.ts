import type { Readable } from 'node:stream';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { quote } from '../../contracts/errors.ts';
import type { GatewayWiring } from '../../contracts/wiring.ts';
import type { Telemetry } from '../telemetry.ts';
import type { Fleet } from './fleet.ts';
import type { KnownModels } from './known-models.ts';

export interface GatewayRequest {
  readonly id: string;
  readonly method: string;
  /** Still percent-encoded, without the stage or the query. */
  readonly path: string;
  readonly query: URLSearchParams;
  /** With lower-case names. */
  readonly headers: Readonly<Record<string, string>>;
  /** As sent, so possibly compressed. */
  readonly body: Buffer;
  /** Where the caller found the API, with the stage and no final slash. */
  readonly baseUrl: string;
  /** Aborts when the caller leaves, where that can be known. */
  readonly signal?: AbortSignal;
}

export interface GatewayReply {
  readonly status: number;
  /** With lower-case names. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string | Buffer | Readable;
}

export interface GatewayContext {
  readonly wiring: GatewayWiring;
  readonly bucket: Bucket;
  readonly models: KnownModels;
  readonly fleet: Fleet;
  readonly telemetry: Telemetry;
  /** When each request was made that a poll has seen whole. It cannot change, so later polls look only for its result. */
  readonly seenQueued: Map<string, number>;
}

/**
 * Answers the requests that are its own, and returns nothing for others. It may throw a `TensorlaneError`.
 * CORS, compression and the request id are added to whatever it answers.
 */
export type GatewayRoute = (
  request: GatewayRequest,
  context: GatewayContext,
) => Promise<GatewayReply> | GatewayReply | undefined;

export function jsonReply(value: unknown, status = 200, headers: Record<string, string> = {}): GatewayReply {
  return { status, headers: { 'content-type': 'application/json', ...headers }, body: JSON.stringify(value) };
}

/** A 405, unless the request's method is one of those allowed. */
export function wrongMethod(request: GatewayRequest, ...allowed: string[]): GatewayReply | undefined {
  const { method, path } = request;
  if (allowed.includes(method)) return undefined;
  const error = `${quote(path)} takes ${allowed.join(' or ')}, not ${method}.`;
  return jsonReply({ error }, 405, { allow: allowed.join(', ') });
}
