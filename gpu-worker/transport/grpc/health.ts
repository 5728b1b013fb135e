import { setTimeout as sleep } from 'node:timers/promises';
import { quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import healthProto from './health.proto';
import { type GrpcCall, type GrpcService, parseProtos, plain } from './service.ts';

interface HealthRequest {
  readonly service: string;
}

export interface HealthSource {
  readonly isReady: () => boolean;
  readonly isStopping: () => boolean;
}

const WATCH_INTERVAL_MS = 250;

/** Reports on the server as a whole (the empty name), and the same for each of `services`. */
export function healthService(
  services: readonly GrpcService[],
  { isReady, isStopping }: HealthSource,
): GrpcService {
  const root = parseProtos(healthProto);
  const definition = root.lookupService('Health');
  const response = root.lookupType('HealthCheckResponse');
  // TensorFlow Serving registers its services under their short names.
  const names = [
    '',
    ...services.flatMap(({ definition }) => [definition.fullName.slice(1), definition.name]),
  ];

  function statusOf(service: string): string {
    if (!names.includes(service)) return 'SERVICE_UNKNOWN';
    return isReady() && !isStopping() ? 'SERVING' : 'NOT_SERVING';
  }

  function check({ service }: HealthRequest): object {
    if (names.includes(service)) return { status: statusOf(service) };
    throw new TensorlaneError(
      'not-found',
      `there is no service ${quote(service)}. There are ${quoteAll(names)}`,
    );
  }

  async function watch({ service }: HealthRequest, call: GrpcCall): Promise<object> {
    let reported: string | undefined;
    while (!call.signal.aborted && !isStopping()) {
      const status = statusOf(service);
      if (status !== reported)
        await call.send({ body: [response.encode(response.fromObject({ status })).finish()] });
      reported = status;
      await sleep(WATCH_INTERVAL_MS);
    }
    return { status: statusOf(service) };
  }

  return {
    definition,
    methods: { Check: plain(definition, 'Check', check), Watch: plain(definition, 'Watch', watch) },
  };
}
