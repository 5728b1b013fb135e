import { invalid, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { FLEET_PATH, type FleetSummary, WAKE_PATH } from '../../contracts/http/gateway-api.ts';
import manifest from '../../package.json' with { type: 'json' };
import { laneRoute } from './dispatch.ts';
import { docsRoute } from './docs.ts';
import { jobsRoute } from './jobs.ts';
import { describeRepository, modelRoute } from './model-routes.ts';
import { openAiRoute } from './openai.ts';
import { requestsRoute } from './requests.ts';
import {
  type GatewayContext,
  type GatewayReply,
  type GatewayRequest,
  type GatewayRoute,
  jsonReply,
  wrongMethod,
} from './route.ts';
import { sageMakerRoute } from './sagemaker.ts';

/** Triton's routes that change a server. Here, only the bucket changes models. */
const CONTROL_PATH =
  /^\/v2\/(repository\/.*\/(un)?load|logging|(models\/.*\/)?trace\/setting|\w+sharedmemory\/.*)$/;

const SERVER_METADATA = {
  name: 'tensorlane',
  version: manifest.version,
  extensions: ['binary_tensor_data', 'classification', 'model_configuration', 'parameters', 'statistics'],
};

/** A sleeping fleet is healthy: it takes requests. */
const serverRoute: GatewayRoute = (request, context) => {
  switch (request.path) {
    case '/':
      return { status: 302, headers: { location: `${request.baseUrl}/docs` }, body: '' };
    case '/v1/models':
    case '/v1/models/':
      return refuseNameless(context);
    case '/v2':
      return wrongMethod(request, 'GET') ?? jsonReply(SERVER_METADATA);
    case '/v2/health/live':
    case '/v2/health/ready':
      return wrongMethod(request, 'GET', 'HEAD') ?? { status: 200, headers: {}, body: '' };
    case '/v2/models/stats':
      return wrongMethod(request, 'GET') ?? describeRepository(request, context);
    case '/v2/repository/index':
      return wrongMethod(request, 'POST') ?? describeRepository(request, context);
    default:
      return undefined;
  }
};

const fleetRoute: GatewayRoute = (request, context) => {
  if (request.path === FLEET_PATH) return wrongMethod(request, 'GET') ?? summarize(context);
  if (request.path !== WAKE_PATH) return undefined;
  // The marker is written even while a worker is up, since it also puts off the fleet's sleep.
  return wrongMethod(request, 'POST') ?? context.fleet.wake('a wake call').then(() => summarize(context));
};

const OPEN_ROUTES: readonly GatewayRoute[] = [openAiRoute, serverRoute, modelRoute, requestsRoute, docsRoute];
const OPERATOR_ROUTES: readonly GatewayRoute[] = [fleetRoute, laneRoute, jobsRoute, sageMakerRoute];

/** `anonymous` callers get only the routes that call and describe models. */
export function route(
  request: GatewayRequest,
  context: GatewayContext,
  anonymous: boolean,
): Promise<GatewayReply> | GatewayReply {
  for (const candidate of anonymous ? OPEN_ROUTES : [...OPEN_ROUTES, ...OPERATOR_ROUTES]) {
    const reply = candidate(request, context);
    if (reply !== undefined) return reply;
  }
  if (CONTROL_PATH.test(request.path)) {
    const remedy = 'Change them in the bucket, or with "tensorlane push", "promote" and "rollback".';
    const problem = 'The gateway never loads, unloads or reconfigures models.';
    throw new TensorlaneError('forbidden', `${problem} ${remedy}`);
  }
  const forWhom = anonymous ? ' for callers without credentials' : '';
  const usual = 'Call a model at /v1/models/NAME:predict or /v2/models/NAME/infer; /docs lists them.';
  throw new TensorlaneError('not-found', `There is no route ${quote(request.path)}${forWhom}. ${usual}`);
}

/** TensorFlow Serving's answer, with the names added. */
async function refuseNameless({ models }: GatewayContext): Promise<never> {
  const known = quoteAll(await models.names());
  throw invalid(`Missing model name in request. Known models: ${known}.`);
}

async function summarize({ fleet, models }: GatewayContext): Promise<GatewayReply> {
  const [workers, names] = await Promise.all([fleet.workers(), models.names()]);
  const loaded = [...new Set(workers.flatMap((worker) => worker.models))].sort();
  return jsonReply({ workers: workers.length, models: names, loaded } satisfies FleetSummary);
}
