/** `/docs` and `/openapi.json`, which workers and the gateway both answer with this code. */

import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { invalid, quote, TensorlaneError } from '../errors.ts';
import type { ModelHealth } from '../fleet/model-descriptions.ts';
import { decodeSegment } from '../http/target.ts';
import { packagePath } from '../installation.ts';
import type { ModelDocs } from './model-docs.ts';
import { openApiDocument } from './openapi.ts';

/** Once its examples are this large, `/openapi.json` takes no more models. */
const MAX_EXAMPLE_CHARACTERS = 8 * 2 ** 20;
const READS_AT_ONCE = 16;

const ROUTE = /^\/(?:docs\/?|docs\/status|docs\/models(?:\/[^/]+)?|openapi\.json)$/;

/** The answer to `GET /docs/models`. */
export interface DocsIndex {
  readonly models: readonly string[];
  /** Whether this is a gateway, which has batch jobs and queued requests. */
  readonly gateway: boolean;
}

/** The answer to `GET /docs/status`. */
export interface DocsStatus {
  readonly gateway: boolean;
  /** Whether a worker is taking requests. */
  readonly awake: boolean;
  readonly models: readonly ModelHealth[];
}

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
    throw invalid(`"version" is ${quote(version)}, but must be a whole number.`);
  }
  return { version: version === null ? undefined : Number(version), wake: query.get('wake') === 'true' };
}

async function describeApi(source: DocsSource, asked: readonly string[]): Promise<unknown> {
  const names = asked.length > 0 ? [...new Set(asked)] : await source.names();
  const models: ModelDocs[] = [];
  let characters = 0;
  for (let at = 0; at < names.length && characters < MAX_EXAMPLE_CHARACTERS; at += READS_AT_ONCE) {
    const some = names.slice(at, at + READS_AT_ONCE);
    const reads = some.map((name) => (asked.length > 0 ? source.read(name) : source.peek(name)));
    for (const model of await Promise.all(reads)) {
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

const SCRIPT = 'playground.js';

export interface DocsReply {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
}

let script: string | undefined;

/**
 * The playground, whole in one reply. It holds no data, so it may be served to anyone. Beside its own server, it
 * may connect only to URLs under `uploadPrefixUrl`.
 */
function playgroundPage(uploadPrefixUrl?: string): DocsReply {
  // A Lambda function has the script beside its bundle.
  const beside = new URL(SCRIPT, import.meta.url);
  script ??= readFileSync(existsSync(beside) ? beside : packagePath('dist', SCRIPT), 'utf8');
  const policy = [
    "default-src 'none'",
    `script-src 'sha256-${createHash('sha256').update(script).digest('base64')}'`,
    `connect-src 'self'${uploadPrefixUrl ? ` ${uploadPrefixUrl}` : ''}`,
    'img-src blob: data:',
    'media-src blob:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ];
  return {
    status: 200,
    headers: {
      'content-type': 'text/html; charset=utf-8',
      'content-security-policy': policy.join('; '),
      'cache-control': 'no-cache',
    },
    body: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Tensorlane</title>
<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E%3Cpath d='M4 3h9M3 8h7M6 13h7' stroke='%235b5bd6' stroke-width='3' stroke-linecap='round'/%3E%3C/svg%3E">
<body>
<noscript>This page needs JavaScript. The API is described at <a href="openapi.json">openapi.json</a>.</noscript>
<script type="module">${script}</script>
`,
  };
}
