/** A call as code that can be pasted. Nothing here needs Node, since the page runs it too. */
import { REQUESTS_PATH } from '../http/gateway-api.ts';
import { type SignatureDocs, takesRawBody } from './model-docs.ts';

/** A longer body is read from a file instead. */
const MAX_INLINE_CHARACTERS = 4096;
const REQUEST_FILE = 'request.json';
const UPLOAD_NOTE = 'It is too large for the gateway, so it is uploaded and the answer is polled for.';

interface FileBody {
  readonly file: string;
  readonly contentType: string;
}

export interface ShownCall {
  readonly baseUrl: string;
  /** With its query, if any. */
  readonly path: string;
  readonly body: { readonly json: string } | FileBody;
  /** Whether the body is too large for the gateway, and goes by an upload URL. */
  readonly uploads?: boolean;
  /** Whether to send the bearer token that the variable `TENSORLANE_TOKEN` holds. */
  readonly withToken?: boolean;
}

/** One word for a POSIX shell. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** What stands for a file of the user's own, for a signature whose whole body may be an image or a recording. */
export function exampleFileOf(signature: SignatureDocs): FileBody | undefined {
  if (!takesRawBody(signature)) return undefined;
  if (signature.takes === 'image') return { file: 'photo.jpg', contentType: 'image/jpeg' };
  return signature.takes === 'audio' ? { file: 'speech.wav', contentType: 'audio/wav' } : undefined;
}

/** The file that the code reads, if it reads one. */
export function fileOf(call: ShownCall): string | undefined {
  const body = bodyOf(call);
  return 'file' in body ? body.file : undefined;
}

export function curlSnippet(call: ShownCall): string {
  const body = bodyOf(call);
  const token = call.withToken ? ['-H "Authorization: Bearer $TENSORLANE_TOKEN"'] : [];
  const command = (...parts: string[]): string => parts.join(' \\\n  ');
  const start = [`curl ${shellWord(call.baseUrl + call.path)}`, ...token];
  if ('json' in body) {
    // With no type, text that is not an object could pass for a raw body, and "-d @name" would read a file.
    const flags = body.json.startsWith('{') ? '-d' : "-H 'Content-Type: application/json' --data-raw";
    return command(...start, `${flags} ${shellWord(body.json)}`);
  }

  // "@-" would mean standard input.
  const data = `--data-binary ${shellWord(`@${body.file.replace(/^-$/, './-')}`)}`;
  const type = `-H ${shellWord(`Content-Type: ${body.contentType}`)}`;
  if (!call.uploads) return [...notesOf(call, body, '#'), command(...start, type, data)].join('\n');
  const order = `${shellWord(`{${orderFields(call, body)}, "sizeBytes": `)}"$size}"`;
  const get = ['curl -sS', ...token, '"$(field location)"'].join(' ');
  return [
    ...notesOf(call, body, '#'),
    String.raw`field() { printf %s "$ticket" | sed -E 's/.*"'$1'":"([^"]*)".*/\1/'; }`,
    `size=$(wc -c < ${shellWord(body.file)}) &&`,
    `ticket=$(${command(`curl -fsS ${shellWord(call.baseUrl + REQUESTS_PATH)}`, ...token, `-d ${order}`)}) &&`,
    `curl -fsS -X PUT "$(field uploadUrl)" ${data} &&`,
    `while [ "$(${get} -o /dev/null -w '%{http_code}')" = 202 ]; do sleep 1; done &&`,
    `${get} -L`,
  ].join('\n');
}

export function pythonSnippet(call: ShownCall): string {
  const body = bodyOf(call);
  const token = call.withToken ? ['"Authorization": "Bearer " + os.environ["TENSORLANE_TOKEN"]'] : [];
  const imports = [...(call.withToken ? ['os'] : []), ...(call.uploads ? ['time'] : []), 'requests'];
  const start = [...imports.map((name) => `import ${name}`), '', ...notesOf(call, body, '#')];
  if ('file' in body && call.uploads) {
    const headers = call.withToken ? ', headers=headers' : '';
    return [
      ...start,
      ...token.map((header) => `headers = {${header}}`),
      `body = open(${JSON.stringify(body.file)}, "rb").read()`,
      `order = {${orderFields(call, body)}, "sizeBytes": len(body)}`,
      `reply = requests.post(${JSON.stringify(call.baseUrl + REQUESTS_PATH)}, json=order${headers})`,
      'reply.raise_for_status()',
      'ticket = reply.json()',
      'requests.put(ticket["uploadUrl"], data=body).raise_for_status()',
      `while (reply := requests.get(ticket["location"]${headers})).status_code == 202:`,
      '    time.sleep(1)',
      'print(reply.json())',
    ].join('\n');
  }

  const literal = 'json' in body ? asLiteral(body.json) : undefined;
  const type = literal ? [] : [`"Content-Type": ${JSON.stringify(contentTypeOf(body))}`];
  const headers = [...type, ...token];
  const data =
    'file' in body ? `open(${JSON.stringify(body.file)}, "rb")` : `${asString(body.json)}.encode()`;
  return [
    ...start,
    'reply = requests.post(',
    `    ${JSON.stringify(call.baseUrl + call.path)},`,
    ...(headers.length > 0 ? [`    headers={${headers.join(', ')}},`] : []),
    literal ? `    json=${asPython(literal)},` : `    data=${data},`,
    ')',
    'print(reply.json())',
  ].join('\n');
}

export function typeScriptSnippet(call: ShownCall): string {
  const body = bodyOf(call);
  const token = call.withToken ? ['authorization: "Bearer " + process.env.TENSORLANE_TOKEN'] : [];
  const start =
    'file' in body ? ['import { readFile } from "node:fs/promises";', '', ...notesOf(call, body, '//')] : [];
  if ('file' in body && call.uploads) {
    const poll = `await fetch(ticket.location${call.withToken ? ', { headers }' : ''})`;
    return [
      ...start,
      ...token.map((header) => `const headers = { ${header} };`),
      `const body = await readFile(${JSON.stringify(body.file)});`,
      `let reply = await fetch(${JSON.stringify(call.baseUrl + REQUESTS_PATH)}, {`,
      '  method: "POST",',
      ...token.map(() => '  headers,'),
      `  body: JSON.stringify({ ${orderFields(call, body)}, "sizeBytes": body.length }),`,
      '});',
      'if (!reply.ok) throw new Error(await reply.text());',
      'const ticket = await reply.json();',
      'reply = await fetch(ticket.uploadUrl, { method: "PUT", body });',
      'if (!reply.ok) throw new Error(await reply.text());',
      `while ((reply = ${poll}).status === 202) {`,
      '  await new Promise((resolve) => setTimeout(resolve, 1000));',
      '}',
      'console.log(await reply.text());',
    ].join('\n');
  }

  const headers = [`"content-type": ${JSON.stringify(contentTypeOf(body))}`, ...token];
  return [
    ...start,
    `const reply = await fetch(${JSON.stringify(call.baseUrl + call.path)}, {`,
    '  method: "POST",',
    `  headers: { ${headers.join(', ')} },`,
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

function contentTypeOf(body: ShownCall['body']): string {
  return 'file' in body ? body.contentType : 'application/json';
}

/** Comments that say where the file must be. They name it only if that is harmless, since zsh runs a pasted comment. */
function notesOf({ uploads }: ShownCall, body: ShownCall['body'], marker: string): string[] {
  if ('json' in body) return [];
  const name = /^[\p{L}\p{N} ._-]+$/u.test(body.file) ? body.file : 'the file named below';
  const notes = [`Run this in the folder that holds ${name}.`, ...(uploads ? [UPLOAD_NOTE] : [])];
  return notes.map((note) => `${marker} ${note}`);
}

/** An upload order but for its size, which JSON, Python and TypeScript all write alike. */
function orderFields({ path }: ShownCall, { contentType }: FileBody): string {
  return `"path": ${JSON.stringify(path)}, "headers": {"content-type": ${JSON.stringify(contentType)}}`;
}

/**
 * The JSON without its spaces, if a language can hold it as a value and write the same again. It cannot with NaN, a
 * number that it would respell, a repeated key or a mistake.
 */
function asLiteral(json: string): string | undefined {
  const compact = jsonTokens(json).join('');
  try {
    return compact.startsWith('{') && JSON.stringify(JSON.parse(json)) === compact ? compact : undefined;
  } catch {
    return undefined;
  }
}

/** A string for Python or TypeScript, in single quotes where that spares every escape. */
function asString(text: string): string {
  const oneLine = text.replace(/(?<=[{[,])\n *|\n *(?=[}\]])/g, '');
  // Inside a string, a line break is a mistake that the copy has to make too.
  const kept = jsonTokens(oneLine).join('') === jsonTokens(text).join('') ? oneLine : text;
  return /^[^'\\\p{C}]*$/u.test(kept) ? `'${kept}'` : JSON.stringify(kept);
}

const PYTHON_WORDS: ReadonlyMap<string, string> = new Map([
  ['true', 'True'],
  ['false', 'False'],
  ['null', 'None'],
  [',', ', '],
  [':', ': '],
]);

/** JSON text as a Python literal. */
export function asPython(literal: string): string {
  return jsonTokens(literal)
    .map((token) => PYTHON_WORDS.get(token) ?? token)
    .join('');
}

function asJavaScript(json: string): string {
  const literal = json.includes('"__proto__"') ? undefined : asLiteral(json);
  return literal ? `JSON.stringify(${literal})` : asString(json);
}
