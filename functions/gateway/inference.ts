import { type ErrorKind, quote, TensorlaneError } from '../../contracts/errors.ts';
import { readPreferences } from '../../contracts/http/gateway-api.ts';
import { GATEWAY_LIMITS } from '../../contracts/limits.ts';
import { discard, forward } from './forward.ts';
import type { ModelPath } from './model-path.ts';
import { enqueue } from './requests.ts';
import { type GatewayContext, type GatewayReply, type GatewayRequest, jsonReply } from './route.ts';

const WAKING_RETRY_SECONDS = 30;
const HOW_TO_QUEUE =
  'To have the request queued instead, send the header "Prefer: respond-async" and fetch the result from ' +
  'the Location of the 202. The client and "tensorlane proxy" do that for you.';

/** Forwards a call to a model, or queues it, or says why it can do neither. */
export async function infer(
  request: GatewayRequest,
  path: ModelPath,
  context: GatewayContext,
): Promise<GatewayReply> {
  const { fleet, models, wiring, telemetry } = context;
  const model = path.name;
  const workers = await fleet.workers();
  if (!workers.some((worker) => worker.models.includes(model))) await models.require(path);

  const { respondAsync, waitSeconds = 0 } = readPreferences(request.headers.prefer);
  if (respondAsync && waitSeconds === 0) return enqueue(request, model, context);
  const { answerTimeoutSeconds = GATEWAY_LIMITS.answerSeconds } = wiring;
  const seconds = Math.min(waitSeconds || Infinity, answerTimeoutSeconds);
  const { outcome, reply } = await forward(request, model, seconds, context);

  const tooLarge = Number(reply?.headers['content-length']) > GATEWAY_LIMITS.replyBytes;
  const notYetSeen = reply?.status === 404 && (await isNewModel(path, context));
  if (outcome === 'answered' && !tooLarge && !notYetSeen) return reply;
  if (outcome === 'refused' && !respondAsync) {
    if (reply.status === 429) telemetry.count('RequestsTurnedAway');
    return reply;
  }

  discard(reply);
  if (respondAsync) return enqueue(request, model, context);
  const refusal = (kind: ErrorKind, problem: string, remedy = HOW_TO_QUEUE): TensorlaneError =>
    new TensorlaneError(kind, `${problem} ${remedy}`);
  if (tooLarge) {
    const limit = `the ${GATEWAY_LIMITS.replyBytes} that the gateway can send`;
    throw refusal('too-large', `The answer has ${reply?.headers['content-length']} bytes, over ${limit}.`);
  }
  if (outcome === 'timeout')
    throw refusal('timeout', `Model ${quote(model)} gave no answer within ${seconds} s.`);
  if (notYetSeen) {
    const problem = `Model ${quote(model)} is uploaded, but no worker has loaded it yet.`;
    throw refusal('unavailable', problem, 'If this lasts, see "tensorlane models".');
  }

  await fleet.wake(`a request for ${model}`);
  telemetry.count('RequestsTurnedAway');
  const error = `No worker is up. The fleet is waking, which can take a few minutes. ${HOW_TO_QUEUE}`;
  return jsonReply({ error }, 503, { 'retry-after': String(WAKING_RETRY_SECONDS) });
}

/** After a worker's 404: whether the model is so new that workers have yet to find it. Throws if it is gone. */
async function isNewModel(path: ModelPath, { models }: GatewayContext): Promise<boolean> {
  await models.require(path);
  return (await models.describe(path.name)) === undefined;
}
