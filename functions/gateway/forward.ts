import { Readable } from 'node:stream';
import { kindOf, messageOf } from '../../contracts/errors.ts';
import { callWorker } from './call-worker.ts';
import type { GatewayContext } from './context.ts';
import { orderWorkers } from './order-workers.ts';
import type { GatewayReply, GatewayRequest } from './route.ts';

/** A request that kills its worker must not go on to kill the whole fleet. */
const MAX_ATTEMPTS = 3;

export type Forwarded =
  /** `refused` is the last 429 or 503, when every worker that was tried gave one. */
  | { readonly outcome: 'answered' | 'refused'; readonly reply: GatewayReply }
  | { readonly outcome: 'no-worker' | 'timeout'; readonly reply?: undefined };

export async function forward(
  request: GatewayRequest,
  model: string,
  waitSeconds: number,
  { fleet, telemetry }: GatewayContext,
): Promise<Forwarded> {
  const deadline = Date.now() + waitSeconds * 1000;
  const tried = new Set<string>();
  let refusal: GatewayReply | undefined;
  while (tried.size < MAX_ATTEMPTS) {
    const worker = orderWorkers(await fleet.workers(), model).find(({ id }) => !tried.has(id));
    if (worker === undefined) break;
    tried.add(worker.id);
    try {
      const reply = await callWorker(worker, request, deadline);
      discard(refusal);
      if (reply.status !== 429 && reply.status !== 503) return { outcome: 'answered', reply };
      refusal = reply;
    } catch (error) {
      if (kindOf(error) === 'timeout') {
        discard(refusal);
        return { outcome: 'timeout' };
      }
      fleet.markUnreachable(worker);
      const msg = `Worker ${worker.id} did not answer: ${messageOf(error)}`;
      telemetry.log({ level: 'warn', msg, requestId: request.id });
    }
    telemetry.count('WorkerRetries');
  }
  return refusal === undefined ? { outcome: 'no-worker' } : { outcome: 'refused', reply: refusal };
}

/** Frees the connection behind a reply that will not be sent. */
export function discard(reply: GatewayReply | undefined): void {
  if (reply?.body instanceof Readable) reply.body.destroy();
}
