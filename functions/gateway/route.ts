import type { Readable } from 'node:stream';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import type { ModelDescription } from '../../contracts/fleet/model-descriptions.ts';
import type { GatewayWiring } from '../../contracts/wiring.ts';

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
}

export interface GatewayReply {
  readonly status: number;
  /** With lower-case names. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string | Buffer | Readable;
}

/** The deployment's models, as far as they can be known with no worker awake. */
export interface ModelDirectory {
  /** Every model that has a folder, described or not, in order. */
  names(): Promise<readonly string[]>;
  /** Nothing, until a worker has checked the model. */
  describe(name: string): Promise<ModelDescription | undefined>;
}

export interface RouteContext {
  readonly wiring: GatewayWiring;
  readonly bucket: Bucket;
  readonly models: ModelDirectory;
  /** Whether a worker is taking requests. */
  readonly awake: () => Promise<boolean>;
  /** Asks for a worker, unless one is up or was just asked for. */
  readonly wake: (reason: string) => Promise<void>;
}

/**
 * Answers the requests that are its own, and returns nothing for others. It may throw a `TensorlaneError`.
 * CORS, compression and the request id are added to whatever it answers.
 */
export type Route = (
  request: GatewayRequest,
  context: RouteContext,
) => Promise<GatewayReply> | GatewayReply | undefined;

export function textReply(text: string, contentType: string, status = 200): GatewayReply {
  return { status, headers: { 'content-type': contentType }, body: text };
}

export function jsonReply(value: unknown, status = 200, headers: Record<string, string> = {}): GatewayReply {
  return { status, headers: { 'content-type': 'application/json', ...headers }, body: JSON.stringify(value) };
}
