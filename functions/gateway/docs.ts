import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { type DocsSource, docsReply, isDocsPath } from '../../contracts/docs/routes.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { readModelDocs } from '../../contracts/model-descriptions.ts';
import { docsPath, type ModelDocs } from '../../contracts/model-docs.ts';
import type { GatewayContext, GatewayRoute } from './context.ts';
import { discard, forward } from './forward.ts';
import type { GatewayRequest } from './route.ts';

const LOAD_SECONDS = 20;

/** The playground and the OpenAPI document, from what workers have published. It never wakes one. */
export const docsRoute: GatewayRoute = (request, context) => {
  const { method, path, query } = request;
  return isDocsPath(path) ? docsReply(method, path, query, publishedDocs(request, context)) : undefined;
};

function publishedDocs(request: GatewayRequest, context: GatewayContext): DocsSource {
  const { bucket, models } = context;
  const peek = (name: string): Promise<ModelDocs | undefined> => readModelDocs(bucket, name);

  async function read(name: string): Promise<ModelDocs> {
    await models.require({ protocol: 'v1', name, action: '', infers: false });
    const docs = (await peek(name)) ?? (await askWorker(name, request, context));
    if (docs) return docs;
    const description = await models.describe(name);
    const reason = description?.reason ?? description?.versions.find(({ reason }) => reason)?.reason;
    const why = reason ?? 'No worker has loaded it yet. Run "tensorlane wake", and try again.';
    throw new TensorlaneError('precondition', `Model ${quote(name)} cannot be described. ${why}`);
  }

  return { gateway: true, baseUrl: request.baseUrl, names: () => models.names(), read, peek };
}

/** A model that loads on first use has nothing published until then. Asking a worker is such a use. */
async function askWorker(
  name: string,
  request: GatewayRequest,
  context: GatewayContext,
): Promise<ModelDocs | undefined> {
  const asking = { ...request, method: 'GET', path: docsPath(name), query: new URLSearchParams() };
  const { reply } = await forward(asking, name, LOAD_SECONDS, context);
  if (reply?.status === 200) return (await json(Readable.from(reply.body))) as ModelDocs;
  discard(reply);
  return undefined;
}
