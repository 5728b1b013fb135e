import type { ModelDocs } from '../../../contracts/openapi/model-docs.ts';
import {
  type DocsRequest,
  type DocsSource,
  docsReply,
  isDocsPath,
} from '../../../contracts/openapi/routes.ts';
import type { Catalog } from '../../repository/catalog.ts';
import type { Router } from '../../transport/http/exchange.ts';
import { describeModel } from './describe-model.ts';

/** The playground and the OpenAPI document, from the models of this worker. */
export function docsRouter(catalog: Catalog): Router {
  const read = (name: string, { version }: DocsRequest = {}): Promise<ModelDocs> =>
    catalog.use({ name, version: version ?? catalog.status(name)?.defaultVersion }, describeModel);

  async function peek(name: string): Promise<ModelDocs | undefined> {
    const status = catalog.status(name);
    const usual = status?.versions.find(({ version }) => version === status.defaultVersion);
    // It may be unloaded at any moment, and that should not fail the other models' document.
    return usual?.state === 'available' ? read(name).catch(() => undefined) : undefined;
  }

  const names = async (): Promise<string[]> => catalog.list().map(({ name }) => name);
  const status: DocsSource['status'] = async () => ({ awake: true, models: catalog.list() });
  const source: DocsSource = { gateway: false, names, status, read, peek };
  return ({ method, path, query }) => {
    if (!isDocsPath(path)) return undefined;
    const reply = docsReply(method, path, new URLSearchParams(query), source);
    return reply.then(({ body, ...head }) => ({ ...head, body: [Buffer.from(body)] }));
  };
}
