import { modelDocsKey } from '../../contracts/bucket-keys.ts';
import { type DocsSource, docsReply, isDocsPath } from '../../contracts/docs/routes.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelDocs } from '../../contracts/model-docs.ts';
import type { GatewayReply, GatewayRequest, RouteContext } from './route.ts';

/** The playground and the OpenAPI document, from what workers have published. No worker need be awake. */
export function docsRoute(
  { method, path, query, baseUrl }: GatewayRequest,
  context: RouteContext,
): Promise<GatewayReply> | undefined {
  return isDocsPath(path) ? docsReply(method, path, query, publishedDocs(context, baseUrl)) : undefined;
}

function publishedDocs({ bucket, models }: RouteContext, baseUrl: string): DocsSource {
  const peek = (name: string): Promise<ModelDocs | undefined> =>
    bucket.getJson<ModelDocs>(modelDocsKey(name));

  async function read(name: string): Promise<ModelDocs> {
    if (!(await models.names()).includes(name)) {
      throw new TensorlaneError('not-found', `There is no model ${quote(name)}. See: tensorlane models`);
    }
    const docs = await peek(name);
    if (docs) return docs;
    const description = await models.describe(name);
    const reason = description?.reason ?? description?.versions.find(({ reason }) => reason)?.reason;
    const why = reason ?? 'No worker has loaded it yet. Call it once, or run: tensorlane wake';
    throw new TensorlaneError('precondition', `Model ${quote(name)} cannot be described. ${why}`);
  }

  return { gateway: true, baseUrl, names: () => models.names(), read, peek };
}
