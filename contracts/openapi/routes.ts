import { quote, TensorlaneError } from '../errors.ts';
import { decodeSegment } from '../http/path-segment.ts';
import type { DocsIndex, DocsStatus, ModelDocs } from './model-docs.ts';
import { openApiDocument } from './openapi.ts';
import { type DocsReply, playgroundPage } from './page.ts';

/** Once its examples are this large, `/openapi.json` takes no more models. */
const MAX_EXAMPLE_CHARACTERS = 8 * 2 ** 20;
const READS_AT_ONCE = 16;

const ROUTE = /^\/(?:docs\/?|docs\/status|docs\/models(?:\/[^/]+)?|openapi\.json)$/;

/** The query of `GET /docs/models/NAME`. */
export interface DocsRequest {
  /** @default the one that unlabelled calls get */
  readonly version?: number;
  /** Whether a gateway starts a worker if only a worker can answer. It then gives a 503 until one has. */
  readonly wake?: boolean;
}

/** Where the pages get their models: a worker's memory, or what workers left in the bucket. */
export interface DocsSource {
  readonly gateway: boolean;
  readonly baseUrl?: string;
  names(): Promise<readonly string[]>;
  status(): Promise<Omit<DocsStatus, 'gateway'>>;
  /** Where the page sends a body that is too large for a gateway. */
  uploadPrefixUrl?(): Promise<string>;
  /** Rejects, with the reason, if the model cannot be described. */
  read(name: string, request?: DocsRequest): Promise<ModelDocs>;
  /** Like `read`, but gives nothing where that would reject, or would have to load the model. */
  peek(name: string): Promise<ModelDocs | undefined>;
}

export function isDocsPath(path: string): boolean {
  return ROUTE.test(path);
}

/** Answers a path that `isDocsPath` accepts. */
export async function docsReply(
  method: string,
  path: string,
  query: URLSearchParams,
  source: DocsSource,
): Promise<DocsReply> {
  if (method !== 'GET' && method !== 'HEAD') {
    throw new TensorlaneError('wrong-method', `${quote(path)} takes GET, not ${quote(method)}.`);
  }
  if (path === '/openapi.json') return json(await describeApi(source, query.getAll('model')));
  const [, , part, name] = path.split('/');
  if (!part) return playgroundPage(await source.uploadPrefixUrl?.());
  if (part === 'status') return json({ gateway: source.gateway, ...(await source.status()) });
  if (name !== undefined) return json(await source.read(decodeSegment(name), readDocsRequest(query)));
  return json({ models: await source.names(), gateway: source.gateway } satisfies DocsIndex);
}

function readDocsRequest(query: URLSearchParams): DocsRequest {
  const version = query.get('version');
  if (version !== null && !/^\d{1,16}$/.test(version)) {
    throw new TensorlaneError('invalid', `"version" is ${quote(version)}, but must be a whole number.`);
  }
  return { version: version === null ? undefined : Number(version), wake: query.get('wake') === 'true' };
}

async function describeApi(source: DocsSource, asked: readonly string[]): Promise<unknown> {
  const names = asked.length > 0 ? [...new Set(asked)] : await source.names();
  const models: ModelDocs[] = [];
  let characters = 0;
  for (let at = 0; at < names.length && characters < MAX_EXAMPLE_CHARACTERS; at += READS_AT_ONCE) {
    const some = names.slice(at, at + READS_AT_ONCE);
    for (const model of await Promise.all(
      some.map((name) => (asked.length > 0 ? source.read(name) : source.peek(name))),
    )) {
      if (model === undefined) continue;
      models.push(model);
      for (const { example } of model.signatures) characters += example?.body.length ?? 0;
    }
  }
  return openApiDocument(models, { ...source, undescribed: names.length - models.length });
}

function json(value: unknown): DocsReply {
  const headers = { 'content-type': 'application/json', 'cache-control': 'no-store' };
  return { status: 200, headers, body: JSON.stringify(value) };
}
