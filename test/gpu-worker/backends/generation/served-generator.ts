/** A server with one real generator, and what tests of engines need to call it and to see its processes. */
import {
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import OpenAI from 'openai';
import { eventually, scratchFolder, serve } from '../../../support/tensorlane.ts';

export const SETTINGS = 'load: { threads: 1 }\ngeneration: { context_tokens: 1024 }';
/** The model counts on from here until its context is full. */
export const ENDLESS = { prompt: '1, 2, 3, 4,', temperature: 0, max_tokens: 1000 };

/** For a start of an engine on a machine that is busy with much else. */
export const START_MS = 400_000;

export const user = (content) => [{ role: 'user', content }];

/** Adds a version, whole, to a repository. `source` is a GGUF file or a folder of links. */
export function addVersion(root, name, version, source, settings = SETTINGS) {
  const draft = scratchFolder();
  if (statSync(source).isDirectory()) cpSync(source, draft, { recursive: true });
  else symlinkSync(source, join(draft, 'model.gguf'));
  mkdirSync(join(root, name), { recursive: true });
  if (version === 1) writeFileSync(join(root, name, 'model.yaml'), settings);
  renameSync(draft, join(root, name, String(version)));
}

/** Serves `source` as the model `smol`. */
export async function serveGenerator(source, { settings = SETTINGS, env = {} } = {}) {
  const root = scratchFolder();
  const server = await serve([root], { env });
  const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'none', maxRetries: 0 });

  /** The process id of each engine that has been started for a version, the oldest first. */
  const enginesOf = (version = 1, name = 'smol') =>
    [...server.log().matchAll(new RegExp(`${name} version ${version}: .*? \\(process (\\d+)\\)`, 'g'))].map(
      ([, pid]) => Number(pid),
    );
  async function isReady(version, name = 'smol') {
    const hasFailed = () => server.log().includes(`${name} version ${version} failed to load`);
    const path = `/v2/models/${name}/versions/${version}/ready`;
    await eventually(async () => hasFailed() || (await server.call(path)).status === 200, START_MS);
    if (hasFailed()) throw new Error(server.log());
  }

  addVersion(root, 'smol', 1, source, settings);
  await isReady(1);
  return {
    ...server,
    root,
    client,
    enginesOf,
    chat: (fields) => client.chat.completions.create({ model: 'smol', temperature: 0, ...fields }),
    complete: (fields) => client.completions.create({ model: 'smol', temperature: 0, ...fields }),
    isReady,
  };
}

/** The live processes of the group that `pid` leads, each with the clock ticks of CPU that it has used. */
export function groupOf(pid) {
  return readdirSync('/proc').flatMap((entry) => {
    try {
      const fields = readFileSync(`/proc/${entry}/stat`, 'latin1').split(') ').at(-1).split(' ');
      const isMember = Number(fields[2]) === pid && fields[0] !== 'Z' && /^\d+$/.test(entry);
      return isMember ? [{ pid: Number(entry), ticks: Number(fields[11]) + Number(fields[12]) }] : [];
    } catch {
      return [];
    }
  });
}

/** Posts to an engine's own socket, which its command line names, with the worker left out. */
export function callEngine(pid, path, body) {
  const [socketPath] = /\/[^\0"]*engine\.sock/.exec(readFileSync(`/proc/${pid}/cmdline`, 'utf8'));
  return new Promise((resolve, reject) => {
    const answer = async (response) => resolve(JSON.parse(Buffer.concat(await response.toArray())));
    request({ socketPath, path, method: 'POST', agent: false }, answer)
      .on('error', reject)
      .end(JSON.stringify(body));
  });
}

export async function chunksOf(stream) {
  const chunks = [];
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

export const textOf = (chunks) =>
  chunks.map(({ choices: [choice] }) => choice?.text ?? choice?.delta?.content ?? '').join('');
