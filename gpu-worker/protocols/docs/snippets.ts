/** A call as code that can be pasted. Nothing here needs Node, since the page runs it too. */

/** A longer body is read from a file instead. */
export const MAX_INLINE_CHARACTERS = 4096;
export const REQUEST_FILE = 'request.json';

export interface ShownCall {
  readonly url: string;
  readonly body: { readonly json: string } | { readonly file: string; readonly contentType: string };
  /** Whether to send the bearer token that the variable `TENSORLANE_TOKEN` holds. */
  readonly withToken?: boolean;
}

/** One word for a POSIX shell. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

export function curlSnippet(call: ShownCall): string {
  const body = bodyOf(call);
  return [
    `curl ${shellWord(call.url)}`,
    ...(call.withToken ? ['-H "Authorization: Bearer $TENSORLANE_TOKEN"'] : []),
    // "@-" would mean standard input.
    ...('file' in body
      ? [
          `-H ${shellWord(`Content-Type: ${body.contentType}`)}`,
          `--data-binary ${shellWord(`@${body.file.replace(/^-$/, './-')}`)}`,
        ]
      : [`-d ${shellWord(body.json)}`]),
  ].join(' \\\n  ');
}

export function pythonSnippet(call: ShownCall): string {
  const body = bodyOf(call);
  const headers = [
    ...('file' in body ? [`"Content-Type": ${JSON.stringify(body.contentType)}`] : []),
    ...(call.withToken ? ['"Authorization": "Bearer " + os.environ["TENSORLANE_TOKEN"]'] : []),
  ];
  return [
    ...(call.withToken ? ['import os'] : []),
    'import requests',
    '',
    'reply = requests.post(',
    `    ${JSON.stringify(call.url)},`,
    ...(headers.length > 0 ? [`    headers={${headers.join(', ')}},`] : []),
    'file' in body
      ? `    data=open(${JSON.stringify(body.file)}, "rb"),`
      : `    json=${asPython(body.json)},`,
    ')',
    'print(reply.json())',
  ].join('\n');
}

export function typeScriptSnippet(call: ShownCall): string {
  const body = bodyOf(call);
  const headers = [
    ...('file' in body ? [`"content-type": ${JSON.stringify(body.contentType)}`] : []),
    ...(call.withToken ? ['authorization: "Bearer " + process.env.TENSORLANE_TOKEN'] : []),
  ];
  return [
    ...('file' in body ? ['import { readFile } from "node:fs/promises";', ''] : []),
    `const reply = await fetch(${JSON.stringify(call.url)}, {`,
    '  method: "POST",',
    ...(headers.length > 0 ? [`  headers: { ${headers.join(', ')} },`] : []),
    `  body: ${'file' in body ? `await readFile(${JSON.stringify(body.file)})` : asJavaScript(body.json)},`,
    '});',
    'console.log(await reply.text());',
  ].join('\n');
}

/** Strings, punctuation and everything between. Numbers keep their digits, which `JSON.parse` would round. */
export function jsonTokens(json: string): string[] {
  return json.match(/"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+|"/g) ?? [];
}

function bodyOf({ body }: ShownCall): ShownCall['body'] {
  const isLong = 'json' in body && body.json.length > MAX_INLINE_CHARACTERS;
  return isLong ? { file: REQUEST_FILE, contentType: 'application/json' } : body;
}

const PYTHON_WORDS: ReadonlyMap<string, string> = new Map([
  ['true', 'True'],
  ['false', 'False'],
  ['null', 'None'],
  [',', ', '],
  [':', ': '],
]);

function asPython(json: string): string {
  return jsonTokens(json)
    .map((token) => PYTHON_WORDS.get(token) ?? token)
    .join('');
}

/** An object literal where that keeps every value, and otherwise the text itself. */
function asJavaScript(json: string): string {
  const compact = jsonTokens(json).join('');
  try {
    const survives = JSON.stringify(JSON.parse(compact)) === compact && !compact.includes('"__proto__"');
    return survives ? `JSON.stringify(${compact})` : JSON.stringify(compact);
  } catch {
    return JSON.stringify(json);
  }
}
