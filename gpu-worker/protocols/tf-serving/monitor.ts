import { Counter, exponentialBuckets, Histogram, type Registry } from 'prom-client';
import { grpcCodeOf } from '../../../contracts/errors.ts';
import type { Catalog, ModelRef } from '../../repository/catalog.ts';
import type { Servable } from '../../servable/servable.ts';
import { servingSchema } from './schema.ts';

/** `Catalog.use`, for a call that TensorFlow Serving would count. `api` is `Predict`, `Classify` and so on. */
export type Use = <T>(
  entrypoint: 'REST' | 'GRPC',
  api: string,
  ref: ModelRef,
  work: (servable: Servable) => Promise<T>,
) => Promise<T>;

export function unmonitored(catalog: Catalog): Use {
  return (_entrypoint, _api, ref, work) => catalog.use(ref, work);
}

/** Also keeps the two metrics that dashboards built for TensorFlow Serving read. */
export function monitored(catalog: Catalog, registry: Registry): Use {
  const codes = servingSchema.lookupEnum('StatusProto.Code').valuesById;
  const count = new Counter({
    name: ':tensorflow:serving:request_count',
    help: 'Requests, by their status',
    labelNames: ['model_name', 'status'],
    registers: [registry],
  });
  const latency = new Histogram({
    name: ':tensorflow:serving:request_latency',
    help: 'Microseconds to answer a request that succeeded',
    labelNames: ['model_name', 'API', 'entrypoint'],
    buckets: exponentialBuckets(10, 1.8, 33),
    registers: [registry],
  });
  return async (entrypoint, api, ref, work) => {
    const start = performance.now();
    try {
      const result = await catalog.use(ref, work);
      count.inc({ model_name: ref.name, status: 'OK' });
      latency.observe({ model_name: ref.name, API: api, entrypoint }, (performance.now() - start) * 1000);
      return result;
    } catch (error) {
      // Callers must not be able to make up series.
      if (catalog.status(ref.name)) count.inc({ model_name: ref.name, status: codes[grpcCodeOf(error)] });
      throw error;
    }
  };
}
