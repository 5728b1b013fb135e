import type { Fleet } from './fleet.ts';
import type { KnownModels } from './known-models.ts';
import type { GatewayReply, GatewayRequest, RouteContext } from './route.ts';
import type { SeenQueued } from './seen-queued.ts';
import type { Telemetry } from './telemetry.ts';

/** What the routes that talk to workers need beyond a `RouteContext`. */
export interface GatewayContext extends RouteContext {
  readonly models: KnownModels;
  readonly fleet: Fleet;
  readonly seenQueued: SeenQueued;
  readonly telemetry: Telemetry;
}

export type GatewayRoute = (
  request: GatewayRequest,
  context: GatewayContext,
) => Promise<GatewayReply> | GatewayReply | undefined;
