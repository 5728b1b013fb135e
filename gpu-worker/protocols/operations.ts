import { TensorlaneError } from '../../contracts/errors.ts';
import { type HttpReply, type Router, textReply } from '../transport/http/exchange.ts';

const HEALTHY: HttpReply = { status: 200, headers: {}, body: [] };

interface Operations {
  /** Why the worker is not ready, if it is not. */
  readonly whyNotReady: () => string | undefined;
  readonly metricsPaths: readonly string[];
  readonly renderMetrics: () => Promise<string>;
}

/** The routes for whoever runs the worker: probes, and Prometheus metrics. */
export function operationsRouter({ whyNotReady, metricsPaths, renderMetrics }: Operations): Router {
  return ({ method, path }) => {
    if (method !== 'GET') return undefined;
    if (path === '/v2/health/live') return HEALTHY;
    if (path === '/v2/health/ready') {
      const reason = whyNotReady();
      if (reason === undefined) return HEALTHY;
      throw new TensorlaneError('unavailable', reason);
    }
    if (!metricsPaths.includes(path)) return undefined;
    return renderMetrics().then((text) => textReply(text, 'text/plain; version=0.0.4; charset=utf-8'));
  };
}
