import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { JOB_STATES } from '../../contracts/jobs/record.ts';
import { isJobId } from '../../contracts/jobs/rules.ts';
import { type JobQuery, JobStore } from '../../contracts/jobs/store.ts';
import { type GatewayContext, type GatewayReply, type GatewayRequest, jsonReply } from './route.ts';

const DEFAULT_PAGE_SIZE = 20;
const MAX_PAGE_SIZE = 100;

/** `/v1/jobs`. It reads and writes only S3, so it answers while the fleet sleeps. */
export function jobsRoute(
  request: GatewayRequest,
  { bucket }: GatewayContext,
): Promise<GatewayReply> | undefined {
  const match = /^\/v1\/jobs(?:\/(.*))?$/.exec(request.path);
  return match === null ? undefined : answer(new JobStore(bucket), request, match[1] ?? '');
}

async function answer(
  store: JobStore,
  { method, query, path }: GatewayRequest,
  rest: string,
): Promise<GatewayReply> {
  const [id = '', action] = rest.split(/:|%3A/i);
  if (action !== undefined && action !== 'cancel' && action !== 'retry') {
    throw new TensorlaneError('not-found', `A job takes :cancel and :retry, and not ${quote(`:${action}`)}.`);
  }
  const allowed = action === undefined ? 'GET' : 'POST';
  if (method !== allowed) {
    const hint =
      id === '' ? ' To start a job, upload its data to batch/in/<model>/ or run "tensorlane batch".' : '';
    return jsonReply({ error: `${quote(path)} takes ${allowed}, and not ${method}.${hint}` }, 405, {
      allow: allowed,
    });
  }
  if (action !== undefined) return jsonReply(await store[action](id));
  return jsonReply(id === '' ? await store.list(readQuery(query)) : (await store.find(id)).record);
}

function readQuery(query: URLSearchParams): JobQuery {
  const refuse = (name: string, allowed: string): TensorlaneError =>
    new TensorlaneError('invalid', `"${name}" is ${quote(query.get(name) ?? '')}, but must be ${allowed}.`);

  const limit = Number(query.get('limit') || DEFAULT_PAGE_SIZE);
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_PAGE_SIZE) {
    throw refuse('limit', `a whole number from 1 to ${MAX_PAGE_SIZE}`);
  }
  const state = JOB_STATES.find((known) => known === query.get('state'));
  if (query.get('state') && state === undefined) throw refuse('state', `one of ${JOB_STATES.join(', ')}`);
  const after = query.get('after') || undefined;
  if (after !== undefined && !isJobId(after)) throw refuse('after', 'the "next" of the page before');
  return { limit, state, after, model: query.get('model') || undefined };
}
