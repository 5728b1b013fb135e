import middy from '@middy/core';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { httpStatusOf, kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { REQUEST_ID_HEADER } from '../../contracts/http/headers.ts';
import type { GatewayWiring, ModelSources } from '../../contracts/wiring.ts';
import { type GatewayEvent, type GatewayResult, hasIdentity, requestOf } from './event.ts';
import { Fleet } from './fleet.ts';
import { KnownModels } from './known-models.ts';
import { compression, cors, normalizeHeaders, streamableBody } from './middleware.ts';
import { type GatewayContext, type GatewayReply, jsonReply } from './route.ts';
import { route } from './routes.ts';
import type { Telemetry } from './telemetry.ts';

const DEFAULT_DISCOVERY_SECONDS = 3;

export interface GatewaySettings {
  readonly wiring: GatewayWiring;
  readonly sources: ModelSources;
  readonly bucket: Bucket;
  readonly telemetry: Telemetry;
}

export type GatewayHandler = middy.MiddyfiedHandler<GatewayEvent, GatewayResult>;

export function createGateway(settings: GatewaySettings, plugin: middy.PluginObject = {}): GatewayHandler {
  const { wiring, telemetry } = settings;
  const context = createContext(settings);

  async function answer(event: GatewayEvent): Promise<GatewayResult> {
    const startedAt = performance.now();
    const requestId = event.headers?.[REQUEST_ID_HEADER];
    let reply: GatewayReply;
    try {
      // A preflight needs only the headers that `cors` adds. An event with no method only keeps the function warm.
      reply =
        (event.httpMethod ?? 'OPTIONS') === 'OPTIONS'
          ? { status: 204, headers: {}, body: '' }
          : await route(requestOf(event), context, wiring.anonymous === true && !hasIdentity(event));
    } catch (error) {
      if (!(error instanceof TensorlaneError))
        telemetry.log({ level: 'error', msg: messageOf(error), requestId });
      reply = errorReply(error);
    }
    const { status } = reply;
    const ms = Math.round(performance.now() - startedAt);
    telemetry.log({
      level: 'info',
      msg: `${event.httpMethod} ${quote(event.path ?? '', 200)} ${status}`,
      requestId,
      status,
      ms,
    });
    return { statusCode: status, headers: { ...reply.headers }, body: reply.body };
  }

  // The gateway keeps its own deadlines, which end well before the function's.
  return (
    middy<GatewayEvent, GatewayResult>({ timeoutEarlyInMillis: 0, ...plugin })
      // On the way out, these run from last to first.
      .use([streamableBody, normalizeHeaders, cors(wiring.corsOrigins ?? []), compression])
      .handler(answer)
  );
}

function createContext({ wiring, sources, bucket, telemetry }: GatewaySettings): GatewayContext {
  const reuseMs = (wiring.discoverySeconds ?? DEFAULT_DISCOVERY_SECONDS) * 1000;
  return {
    wiring,
    bucket,
    telemetry,
    fleet: new Fleet(bucket, reuseMs, telemetry),
    models: new KnownModels(bucket, sources, reuseMs),
    seenQueued: new Map(),
  };
}

function errorReply(error: unknown): GatewayReply {
  // What else goes wrong here is S3, whose own words may name roles and are for the log.
  const told =
    error instanceof TensorlaneError
      ? error
      : new TensorlaneError(
          'unavailable',
          'The gateway cannot reach its bucket. Try again, or see "tensorlane logs".',
        );
  const retry: Record<string, string> = ['busy', 'unavailable'].includes(kindOf(told))
    ? { 'retry-after': '2' }
    : {};
  return jsonReply({ error: told.message }, httpStatusOf(told), retry);
}
