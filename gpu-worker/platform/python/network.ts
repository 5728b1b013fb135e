/** The user's index, mirror, proxy and certificates, as they are set for pip, uv or conda, and a download that honours them. */
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { isIP, type Socket } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import tls from 'node:tls';
import { parse } from 'yaml';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';

export interface Network {
  /** The index that uv itself is fetched from. */
  readonly index: string;
  /** pip's settings, as lines of a `requirements.txt`. uv reads its own settings, and none of pip's. */
  readonly pipOptions: readonly string[];
  /** The URL of conda-forge, or of its mirror. */
  readonly channel: string;
  /** The authorities to trust, in PEM. */
  readonly certificates: string;
  readonly proxy?: string;
  readonly clientCertificate?: string;
}

const SYSTEM_CERTIFICATES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'];
const MAX_DOWNLOAD_BYTES = 100 * 2 ** 20;
const MAX_REDIRECTS = 5;
const IDLE_MS = 60_000;

export async function readNetwork(env: NodeJS.ProcessEnv = process.env): Promise<Network> {
  const pip = await readPipSettings(env);
  const conda = await readCondaSettings(env);
  const each = (name: string): string[] => (pip.get(name) ?? '').split(/\s+/).filter(Boolean);
  // pip passes over a folder of wheels that is missing, and uv would stop.
  const links = each('find-links').filter((place) => place.includes('://') || existsSync(place));
  const pipOptions = [
    ...['index-url', 'extra-index-url', 'trusted-host'].flatMap((name) =>
      each(name).map((value) => `--${name} ${value}`),
    ),
    ...links.map((place) => `--find-links ${place}`),
    ...(/^(1|true|yes|on)$/i.test(pip.get('no-index') ?? '') ? ['--no-index'] : []),
  ];

  const chosen =
    pip.get('cert') ||
    env.SSL_CERT_FILE ||
    env.REQUESTS_CA_BUNDLE ||
    (typeof conda.ssl_verify === 'string' && existsSync(conda.ssl_verify) ? conda.ssl_verify : undefined);
  const extra = await Promise.all([env.NODE_EXTRA_CA_CERTS, ...SYSTEM_CERTIFICATES].map(textOf));
  const mirror = env.CONDA_CHANNEL_ALIAS || conda.custom_channels?.['conda-forge'] || conda.channel_alias;
  return {
    index: env.UV_DEFAULT_INDEX || env.UV_INDEX_URL || pip.get('index-url') || 'https://pypi.org/simple',
    pipOptions,
    channel: `${(mirror || 'https://conda.anaconda.org').replace(/\/+$/, '')}/conda-forge`,
    certificates: (await textOf(chosen)) || [...tls.rootCertificates, ...extra].join('\n'),
    proxy: env.https_proxy || env.HTTPS_PROXY || pip.get('proxy') || conda.proxy_servers?.https,
    clientCertificate: env.SSL_CLIENT_CERT || pip.get('client-cert'),
  };
}

/** The sections of pip's files that apply to an install, and its variables over those. */
async function readPipSettings(env: NodeJS.ProcessEnv): Promise<Map<string, string>> {
  const home = env.HOME || homedir();
  const files = [
    '/etc/xdg/pip/pip.conf',
    '/etc/pip.conf',
    join(home, '.pip/pip.conf'),
    join(env.XDG_CONFIG_HOME || join(home, '.config'), 'pip/pip.conf'),
    join(home, 'Library/Application Support/pip/pip.conf'),
    env.PIP_CONFIG_FILE,
  ];
  const settings = new Map<string, string>();
  const set = (name: string, value: string): void =>
    void settings.set(name.toLowerCase().replaceAll('_', '-'), value.trim());
  const text = env.PIP_CONFIG_FILE === '/dev/null' ? '' : (await Promise.all(files.map(textOf))).join('\n');
  const sections = text.replace(/\r|^[ \t]*[#;].*\n?/gm, '').split(/^(?=\[)/m);
  for (const heading of ['[global]', '[install]']) {
    for (const section of sections.filter((each) => each.startsWith(heading))) {
      // An indented line continues the value above it.
      for (const [, name = '', value = ''] of section.matchAll(/^([\w-]+)[ \t]*[=:](.*(?:\n[ \t].*)*)/gm)) {
        set(name, value);
      }
    }
  }
  for (const [name, value] of Object.entries(env))
    if (name.startsWith('PIP_') && value) set(name.slice(4), value);
  return settings;
}

interface CondaSettings {
  readonly channel_alias?: string;
  readonly custom_channels?: Readonly<Record<string, string>>;
  readonly proxy_servers?: Readonly<Record<string, string>>;
  readonly ssl_verify?: unknown;
}

async function readCondaSettings(env: NodeJS.ProcessEnv): Promise<CondaSettings> {
  const path = env.CONDARC || join(env.HOME || homedir(), '.condarc');
  try {
    return parse(await textOf(path)) ?? {};
  } catch (cause) {
    throw new TensorlaneError('precondition', `${path} is not YAML: ${messageOf(cause)}`, { cause });
  }
}

async function textOf(path: string | undefined): Promise<string> {
  return path ? readFile(path, 'utf8').catch(() => '') : '';
}

export interface Download {
  readonly bytes: Buffer;
  /** After any redirects. */
  readonly url: URL;
}

/** Fetches a small file. Node's `fetch` takes neither a proxy nor certificates on every Node that we run on. */
export async function download(first: URL, network: Network): Promise<Download> {
  let url = first;
  try {
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const response = await get(url, network);
      if (response.statusCode === 200) return { bytes: await bodyOf(response), url };
      response.destroy();
      const { location } = response.headers;
      if (location === undefined) throw new Error(`it answered ${response.statusCode}`);
      url = new URL(location, url);
    }
    throw new Error(`it redirected more than ${MAX_REDIRECTS} times`);
  } catch (cause) {
    const reason = messageOf(cause) || (cause as NodeJS.ErrnoException).code;
    throw new TensorlaneError(
      'unavailable',
      `Cannot download ${url.origin}${url.pathname}: ${reason}. Check the index, proxy and certificate settings.`,
      { cause },
    );
  }
}

async function get(url: URL, network: Network): Promise<IncomingMessage> {
  const { certificates: ca, proxy, clientCertificate } = network;
  const headers = { accept: 'text/html, */*' };
  if (url.protocol === 'http:') return answerTo(http.get(url, { headers }), 'response');
  const identity = clientCertificate && (await readFile(clientCertificate));
  const secure = { ca, cert: identity, key: identity };
  if (!proxy || bypassesProxy(url)) return answerTo(https.get(url, { headers, ...secure }), 'response');

  const socket = await tunnel(new URL(proxy.includes('://') ? proxy : `http://${proxy}`), url, ca);
  const name = isIP(url.hostname) ? { host: url.hostname } : { servername: url.hostname };
  const createConnection = (): Socket => tls.connect({ socket, ...name, ...secure });
  return answerTo(https.get(url, { headers, createConnection, defaultPort: 443 }), 'response');
}

async function tunnel(proxy: URL, to: URL, ca: string): Promise<Socket> {
  const path = `${to.hostname}:${to.port || 443}`;
  const login = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`)).toString('base64');
  const headers = { host: path, ...(proxy.username && { 'proxy-authorization': `Basic ${login}` }) };
  const { request } = proxy.protocol === 'https:' ? https : http;
  const answer = await answerTo(
    request(proxy.origin, { method: 'CONNECT', path, headers, ca }).end(),
    'connect',
  );
  if (answer.statusCode === 200) return answer.socket;
  answer.socket.destroy();
  throw new Error(`the proxy answered ${answer.statusCode}`);
}

function bypassesProxy({ hostname }: URL): boolean {
  return (process.env.no_proxy || process.env.NO_PROXY || '')
    .split(',')
    .map((entry) => entry.trim().replace(/^\*?\./, ''))
    .some((domain) => domain === '*' || hostname === domain || hostname.endsWith(`.${domain}`));
}

async function answerTo(
  request: http.ClientRequest,
  event: 'response' | 'connect',
): Promise<IncomingMessage> {
  request.setTimeout(IDLE_MS, () => request.destroy(new Error(`it was silent for ${IDLE_MS / 1000} s`)));
  // A failure after the head has come is reported by the body.
  request.on('error', () => {});
  const [answer] = await once(request, event);
  return answer;
}

async function bodyOf(response: IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > MAX_DOWNLOAD_BYTES) throw new Error(`it is larger than ${MAX_DOWNLOAD_BYTES} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
