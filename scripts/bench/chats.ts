/** Streamed chats as a load: varied prompts, and a connection that reads OpenAI's events. */
import { once } from 'node:events';
import { Agent, type IncomingMessage, request } from 'node:http';
import { createParser } from 'eventsource-parser';
import type { Connection, Reply } from '../../cli/bench/connection.ts';

const TASKS = [
  'Explain % to a child.',
  'Write a short story about %.',
  'List five facts about %, and say why each matters.',
  'I am preparing a talk on % for people who know nothing of it, and I have ten minutes. What should I cover first?',
  'Write a poem about %.',
  'A friend says that % will not matter in a hundred years. I disagree, but I could not say why at the time, and we meet again tomorrow. Give me three good arguments, with an example for each.',
  'Describe the history of %.',
];
const TOPICS = [
  ...[
    'volcanoes',
    'the printing press',
    'bees',
    'jazz',
    'the Moon',
    'bread',
    'chess',
    'vaccines',
    'bicycles',
  ],
  ...['coral reefs', 'libraries', 'electric cars', 'the Roman Empire', 'tea', 'glaciers', 'photography'],
  ...['railways', 'sleep', 'lighthouses'],
];

/** The two lists have no common factor in their lengths, so the first 133 prompts all differ. */
export function promptAt(index: number): string {
  return (TASKS[index % TASKS.length] as string).replace('%', TOPICS[index % TOPICS.length] as string);
}

/** The body of a greedy, streamed chat. */
export function chatRequest(model: string, content: string, maxTokens: number): Buffer {
  const settings = {
    max_tokens: maxTokens,
    temperature: 0,
    stream: true,
    stream_options: { include_usage: true },
  };
  return Buffer.from(JSON.stringify({ model, messages: [{ role: 'user', content }], ...settings }));
}

/** Its `body` is the text that was written, or else the refusal. */
export interface ChatReply extends Reply {
  /** As the server counts them. A stream that did not end has none. */
  readonly tokens?: number;
  readonly firstTokenMs?: number;
}

export interface ChatConnection extends Connection {
  call(body: Buffer): Promise<ChatReply>;
}

interface Chunk {
  readonly choices?: readonly { readonly delta?: { readonly content?: string | null } }[];
  readonly usage?: { readonly completion_tokens: number } | null;
  readonly error?: unknown;
}

interface ChatOptions {
  /** The caller hangs up once it has so many pieces of text. */
  readonly leaveAfter?: number;
  /** Whether a connection is used again, as OpenAI's clients do. @default true */
  readonly keepAlive?: boolean;
}

export function connectChat(port: number, options: ChatOptions = {}): ChatConnection {
  const { leaveAfter = Number.POSITIVE_INFINITY, keepAlive = true } = options;
  const agent = new Agent({ keepAlive });
  const target = { host: '127.0.0.1', port, path: '/v1/chat/completions', method: 'POST', agent };
  async function call(body: Buffer): Promise<ChatReply> {
    const start = performance.now();
    const sent = request({ ...target, headers: { 'content-type': 'application/json' } });
    // A later error reaches whoever reads the response.
    const [response] = (await once(sent.on('error', () => {}).end(body), 'response')) as [IncomingMessage];
    const status = response.statusCode as number;
    const head = Object.entries(response.headers)
      .map((field) => field.join(': '))
      .join('\n');
    if (status !== 200) return { status, head, body: Buffer.concat(await response.toArray()) };

    const pieces: string[] = [];
    let firstTokenMs: number | undefined;
    let tokens: number | undefined;
    const parser = createParser({
      onEvent({ data }): void {
        const { choices, usage, error }: Chunk = data === '[DONE]' ? {} : JSON.parse(data);
        if (error !== undefined) throw new Error(`A stream broke off: ${data}`);
        const text = choices?.[0]?.delta?.content;
        if (text && pieces.push(text) === 1) firstTokenMs = performance.now() - start;
        tokens = usage?.completion_tokens ?? tokens;
      },
    });
    for await (const text of response.setEncoding('utf8')) {
      parser.feed(text);
      if (pieces.length >= leaveAfter) break;
    }
    return { status, head, body: Buffer.from(pieces.join('')), tokens, firstTokenMs };
  }
  return { call, close: () => agent.destroy() };
}

export interface ChatRound {
  /** In the order of the requests. */
  readonly replies: readonly Required<ChatReply>[];
  readonly tokens: number;
}

/** Has so many callers share the requests, each sending its next as soon as it has an answer. */
export async function chatSideBySide(
  port: number,
  bodies: readonly Buffer[],
  callers: number,
): Promise<ChatRound> {
  const replies: Required<ChatReply>[] = [];
  const waiting = bodies.entries();
  async function caller(): Promise<void> {
    // llama-server closes a connection after a stream, and does not say that it will.
    const { call, close } = connectChat(port, { keepAlive: false });
    for (const [at, body] of waiting) {
      const reply = await call(body);
      if (!reply.tokens) throw new Error(`A chat got a ${reply.status}, and no whole answer: ${reply.body}`);
      replies[at] = reply as Required<ChatReply>;
    }
    close();
  }
  await Promise.all(Array.from({ length: callers }, caller));
  const tokens = replies.reduce((sum, reply) => sum + reply.tokens, 0);
  return { replies, tokens };
}
