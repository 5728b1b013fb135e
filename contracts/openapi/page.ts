import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { packagePath } from '../installation.ts';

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
export function playgroundPage(uploadPrefixUrl?: string): DocsReply {
  // A Lambda function has the script beside its bundle.
  const beside = new URL(SCRIPT, import.meta.url);
  script ??= readFileSync(existsSync(beside) ? beside : packagePath('dist', SCRIPT), 'utf8');
  const policy = [
    "default-src 'none'",
    `script-src 'sha256-${createHash('sha256').update(script).digest('base64')}'`,
    `connect-src 'self'${uploadPrefixUrl ? ` ${uploadPrefixUrl}` : ''}`,
    'img-src blob: data:',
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
