import type { Bucket } from '../../contracts/aws/bucket.ts';
import { quote } from '../../contracts/errors.ts';
import type { GatewayWiring } from '../../contracts/wiring.ts';
import type { Telemetry } from '../telemetry.ts';
import type { GatewayReply, GatewayRequest } from './exchange.ts';
import type { Fleet } from './fleet.ts';
import type { KnownModels } from './known-models.ts';
import type { Lane } from './lane.ts';

export type { GatewayReply, GatewayRequest };

export interface GatewayContext {
  readonly wiring: GatewayWiring;
  readonly bucket: Bucket;
  readonly models: KnownModels;
  readonly fleet: Fleet;
  /** Absent when the deployment has no CPU lane. */
  readonly lane?: Lane;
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
