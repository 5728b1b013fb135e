import { type DocsSource, docsReply, isDocsPath } from '../../../contracts/docs/routes.ts';
import type { ModelDocs } from '../../../contracts/model-docs.ts';
import type { Catalog } from '../../models/catalog.ts';
import type { Router } from '../http/exchange.ts';
import { describeModel } from './describe-model.ts';

/** The playground and the OpenAPI document, from the versions that unlabelled calls get. */
export function docsRouter(catalog: Catalog): Router {
  const read = (name: string): Promise<ModelDocs> =>
    catalog.use({ name, version: catalog.status(name)?.defaultVersion }, describeModel);

  async function peek(name: string): Promise<ModelDocs | undefined> {
    const status = catalog.status(name);
    const usual = status?.versions.find(({ version }) => version === status.defaultVersion);
    // It may be unloaded at any moment, and that should not fail the other models' document.
    return usual?.state === 'available' ? read(name).catch(() => undefined) : undefined;
  }

  const names = async (): Promise<string[]> => catalog.list().map(({ name }) => name);
  const source: DocsSource = { gateway: false, names, read, peek };
  return ({ method, path, query }) => {
    if (!isDocsPath(path)) return undefined;
    const reply = docsReply(method, path, new URLSearchParams(query), source);
    return reply.then(({ body, ...head }) => ({ ...head, body: [Buffer.from(body)] }));
  };
}
