import { TensorlaneError } from '../../../contracts/errors.ts';
import { type HttpReply, type Router, textReply } from './exchange.ts';

const HEALTHY: HttpReply = { status: 200, headers: {}, body: [] };

export interface Operations {
  readonly isReady: () => boolean;
  readonly metricsPaths: readonly string[];
  readonly renderMetrics: () => Promise<string>;
}

/** The routes for whoever runs the worker: probes, and Prometheus metrics. */
export function operationsRouter({ isReady, metricsPaths, renderMetrics }: Operations): Router {
  return ({ method, path }) => {
    if (method !== 'GET') return undefined;
    if (path === '/v2/health/live' || (path === '/v2/health/ready' && isReady())) return HEALTHY;
    if (path === '/v2/health/ready')
      throw new TensorlaneError('unavailable', 'The worker is starting or stopping.');
    if (!metricsPaths.includes(path)) return undefined;
    return renderMetrics().then((text) => textReply(text, 'text/plain; version=0.0.4; charset=utf-8'));
  };
}
