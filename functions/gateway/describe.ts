import { invalid, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelDescription } from '../../contracts/fleet/model-descriptions.ts';
import { discard, forward } from './forward.ts';
import type { ModelPath } from './model-path.ts';
import { type GatewayContext, type GatewayReply, type GatewayRequest, jsonReply } from './route.ts';

const ANSWER_SECONDS = 10;

/** Answers for a model's status, metadata or config: from a worker if one is up, and never by waking one. */
export async function describeModel(
  request: GatewayRequest,
  path: ModelPath,
  context: GatewayContext,
): Promise<GatewayReply> {
  await context.models.require(path);
  const { reply } = await forward(request, path.name, ANSWER_SECONDS, context);
  if (reply !== undefined && reply.status !== 404 && reply.status !== 503) return reply;

  const description = await context.models.describe(path.name);
  if (reply?.status === 404 && description !== undefined) return reply;
  discard(reply);
  if (path.action === '/stats') return jsonReply({ model_stats: [] });
  if (description !== undefined) return storedReply(path, description);
  if (path.action === '/ready') return { status: 400, headers: {}, body: '' };
  const problem = `Model ${quote(path.name)} is uploaded, but no worker has checked it yet.`;
  throw new TensorlaneError('unavailable', `${problem} "tensorlane wake" starts one.`);
}

/** Triton's repository index, and its statistics of all models, which are those of one worker. */
export async function describeRepository(
  request: GatewayRequest,
  context: GatewayContext,
): Promise<GatewayReply> {
  const { outcome, reply } = await forward(request, '', ANSWER_SECONDS, context);
  if (outcome === 'answered') return reply;
  discard(reply);
  if (request.method === 'GET') return jsonReply({ model_stats: [] });

  const { models } = context;
  const entries = await Promise.all(
    (await models.names()).map(async (name) => indexOf(name, await models.describe(name))),
  );
  const readyOnly = /"ready"\s*:\s*true/.test(request.body.toString());
  return jsonReply(entries.flat().filter(({ state }) => !readyOnly || state === 'READY'));
}

function storedReply(path: ModelPath, description: ModelDescription): GatewayReply {
  const { name, versions, labels, defaultVersion, replies } = description;
  // TensorFlow Serving ignores a label when asked for a status.
  const label = path.protocol === 'v1' && path.action === '' ? undefined : path.label;
  if (label !== undefined && !Object.hasOwn(labels, label)) {
    const known = quoteAll(Object.keys(labels));
    throw invalid(`Model ${quote(name)} has no label ${quote(label)}. Its labels: ${known}.`);
  }
  const version = label === undefined ? path.version : labels[label];
  const versionPart = version === undefined ? '' : `/versions/${version}`;
  const stored = replies[`/${path.protocol}/models/${encodeURIComponent(name)}${versionPart}${path.action}`];
  if (stored)
    return { status: stored.status, headers: { 'content-type': stored.contentType }, body: stored.body };
  if (path.action === '/ready') return { status: 400, headers: {}, body: '' };

  const meant = version ?? defaultVersion ?? versions[0]?.version;
  const status = versions.find((each) => each.version === meant);
  if (version !== undefined && status === undefined) {
    const known = versions.map((each) => each.version).join(', ') || 'none';
    const problem = `Model ${quote(name)} has no version ${version}.`;
    throw new TensorlaneError('not-found', `${problem} Its versions: ${known}.`);
  }
  const reason = description.reason ?? status?.reason ?? 'no worker has loaded it yet, and a call to it will';
  throw new TensorlaneError('unavailable', `Model ${quote(name)} cannot be described: ${reason}`);
}

interface IndexEntry {
  readonly name: string;
  readonly version?: string;
  readonly state?: 'READY' | 'UNAVAILABLE';
  readonly reason?: string;
}

function indexOf(name: string, description: ModelDescription | undefined): IndexEntry[] {
  if (!description?.versions.length) return [{ name }];
  return description.versions.map(({ version, state, reason }) => ({
    name,
    version: String(version),
    state: state === 'available' || state === 'standby' ? 'READY' : 'UNAVAILABLE',
    reason,
  }));
}
