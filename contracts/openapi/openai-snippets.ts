/** A call to one of OpenAI's routes as code that can be pasted, with OpenAI's own SDKs where they have the route. */
import type { AuthMode } from '../aws/stack-outputs.ts';
import { OPENAI_PATHS, type OpenAiRoute } from '../http/openai.ts';
import { type ModelDocs, modelPath, type SignatureDocs } from './model-docs.ts';
import {
  asPython,
  curlSnippet,
  exampleFileOf,
  pythonSnippet,
  type ShownCall,
  shellWord,
  typeScriptSnippet,
} from './snippets.ts';

const PROXY_URL = 'http://localhost:8501';
const EXAMPLE_FILE = 'speech.wav';
const MAX_EXAMPLE_CHARACTERS = 400;

/** A request for each route, but for its `model`. */
export const EXAMPLE_BODIES: Readonly<Record<OpenAiRoute, object>> = {
  chat: { messages: [{ role: 'user', content: 'Why is the sky blue?' }], max_tokens: 64 },
  completions: { prompt: 'Once upon a time', max_tokens: 64 },
  embeddings: { input: ['A sentence to try.'] },
  rerank: { query: 'What do pandas eat?', documents: ['Paris is in France.', 'Pandas eat bamboo.'] },
  transcriptions: {},
};

export interface SdkCall extends Pick<ShownCall, 'baseUrl' | 'withToken'> {
  readonly route: OpenAiRoute;
  /** With its `model`. */
  readonly body: Readonly<Record<string, unknown>>;
  /** The recording, for a transcription. */
  readonly file?: string;
}

export interface Snippets {
  readonly curl: string;
  readonly python: string;
  readonly typeScript: string;
}

/** By route, the SDKs' method, and where the answer is in a whole reply and in a chunk. */
const METHODS: Readonly<
  Record<Exclude<OpenAiRoute, 'rerank'>, { name: string; whole: string; piece?: string }>
> = {
  chat: { name: 'chat.completions', whole: 'choices[0].message.content', piece: 'delta.content' },
  completions: { name: 'completions', whole: 'choices[0].text', piece: 'text' },
  embeddings: { name: 'embeddings', whole: 'data[0].embedding' },
  transcriptions: { name: 'audio.transcriptions', whole: 'text' },
};

export function sdkSnippets(call: SdkCall): Snippets {
  const { route, body } = call;
  const plain: ShownCall = { ...call, path: OPENAI_PATHS[route], body: { json: JSON.stringify(body) } };
  if (route === 'rerank')
    return { curl: curlSnippet(plain), python: pythonSnippet(plain), typeScript: typeScriptSnippet(plain) };

  const file = route === 'transcriptions' ? (call.file ?? EXAMPLE_FILE) : undefined;
  const { name, whole, piece } = METHODS[route];
  const sdkUse = {
    url: JSON.stringify(`${call.baseUrl}/v1`),
    withToken: call.withToken ?? false,
    fields: Object.entries(body).filter(([, value]) => value !== undefined),
    file,
    method: `client.${name}.create`,
    whole,
    piece: body.stream === true ? piece : undefined,
  };
  return {
    curl: file === undefined ? curlSnippet(plain) : curlForm(plain, sdkUse.fields, file),
    python: withPython(sdkUse),
    typeScript: withTypeScript(sdkUse),
  };
}

interface SdkUse {
  /** As a string literal. */
  readonly url: string;
  readonly withToken: boolean;
  readonly fields: readonly (readonly [name: string, value: unknown])[];
  readonly file: string | undefined;
  readonly method: string;
  readonly whole: string;
  /** Set for a stream. */
  readonly piece: string | undefined;
}

function withPython({ url, withToken, fields, file, method, whole, piece }: SdkUse): string {
  const key = withToken ? 'os.environ["TENSORLANE_TOKEN"]' : '"unused"';
  return [
    ...(withToken ? ['import os'] : []),
    'from openai import OpenAI',
    '',
    `client = OpenAI(base_url=${url}, api_key=${key})`,
    `reply = ${method}(`,
    ...fields.map(([name, value]) => `    ${name}=${asPython(JSON.stringify(value))},`),
    ...(file === undefined ? [] : [`    file=open(${JSON.stringify(file)}, "rb"),`]),
    ')',
    ...(piece === undefined
      ? [`print(reply.${whole})`]
      : [
          'for chunk in reply:',
          '    for choice in chunk.choices:',
          `        print(choice.${piece} or "", end="", flush=True)`,
        ]),
  ].join('\n');
}

function withTypeScript({ url, withToken, fields, file, method, whole, piece }: SdkUse): string {
  const key = withToken ? 'process.env.TENSORLANE_TOKEN' : '"unused"';
  return [
    ...(file === undefined ? [] : ['import { createReadStream } from "node:fs";']),
    'import OpenAI from "openai";',
    '',
    `const client = new OpenAI({ baseURL: ${url}, apiKey: ${key} });`,
    `const reply = await ${method}({`,
    ...fields.map(([name, value]) => `  ${name}: ${JSON.stringify(value)},`),
    ...(file === undefined ? [] : [`  file: createReadStream(${JSON.stringify(file)}),`]),
    '});',
    piece === undefined
      ? `console.log(reply.${whole});`
      : `for await (const chunk of reply) process.stdout.write(chunk.choices[0]?.${piece} ?? "");`,
  ].join('\n');
}

function curlForm({ baseUrl, path, withToken }: ShownCall, fields: SdkUse['fields'], file: string): string {
  // Inside quotes, curl gives a comma or a semicolon in a file's name no meaning.
  const name = /^\w[\w./-]*$/.test(file) ? file : `"${file.replace(/["\\]/g, '\\$&').replace(/^-$/, './-')}"`;
  return [
    `curl ${shellWord(baseUrl + path)}`,
    ...(withToken ? ['-H "Authorization: Bearer $TENSORLANE_TOKEN"'] : []),
    ...fields.flatMap(([field, value]) =>
      [value].flat().map((each) => `--form-string ${shellWord(`${field}=${each}`)}`),
    ),
    `-F ${shellWord(`file=@${name}`)}`,
  ].join(' \\\n  ');
}

export interface Access {
  readonly baseUrl: string;
  /** Absent for a server that asks for no credentials. */
  readonly auth?: AuthMode;
  /** @default 'tensorlane proxy' */
  readonly proxyCommand?: string;
}

/** How to make a first call to a model that was just pushed, or nothing if it has neither a task nor one of OpenAI's routes. */
export function firstCallSnippet(
  docs: Pick<ModelDocs, 'name' | 'openAi'> & Partial<Pick<ModelDocs, 'signatures'>>,
  { baseUrl, auth, proxyCommand = 'tensorlane proxy' }: Access,
): string | undefined {
  const { name, openAi: [route] = [], signatures: [signature] = [] } = docs;
  const place = {
    baseUrl: auth === 'iam' ? PROXY_URL : baseUrl,
    withToken: auth === 'token' || auth === 'cognito',
  };
  const introduce = (how: string, code: string): string => {
    const lead = {
      none: `Call it with ${how}:`,
      iam: `Start "${proxyCommand}", which signs requests and waits while the fleet wakes. Then call it with ${how}:`,
      token: `Set TENSORLANE_TOKEN to the token in the stack's secret, and call it with ${how}:`,
      cognito: `Set TENSORLANE_TOKEN to a user's ID token, and call it with ${how}:`,
    }[auth ?? 'none'];
    return `${lead}\n\n${code}`;
  };

  if (route === undefined) {
    const body = signature?.task === undefined ? undefined : predictBodyOf(signature);
    return body && introduce('curl', curlSnippet({ ...place, path: `${modelPath(name)}:predict`, body }));
  }
  const streams = route === 'chat' || route === 'completions';
  const body = { model: name, ...EXAMPLE_BODIES[route], stream: streams || undefined };
  const { python, curl } = sdkSnippets({ ...place, route, body });
  return route === 'rerank'
    ? introduce('curl', curl)
    : introduce("OpenAI's SDK (pip install openai)", python);
}

/** A file of the user's own, or else the signature's example, unless that would fill a terminal. */
function predictBodyOf(signature: SignatureDocs): ShownCall['body'] | undefined {
  const json = signature.example?.body;
  const isShort = json !== undefined && json.length <= MAX_EXAMPLE_CHARACTERS;
  return exampleFileOf(signature) ?? (isShort ? { json } : undefined);
}
