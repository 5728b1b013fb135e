import { MODEL_VERSION_HEADER } from '../../../../contracts/headers.ts';

/** The page is `<base>/docs`, and behind API Gateway the base ends in a stage. */
export const BASE_URL: string = location.origin + location.pathname.replace(/\/docs\/?$/, '');

const TOKEN_KEY = `tensorlane-token ${BASE_URL}`;
/** Longer than any cold start. */
const MAX_WAIT_MS = 15 * 60_000;

/** The deployment wants credentials, or other ones. */
export class SignInNeeded extends Error {}

export interface Answer {
  readonly text: string;
  /** Of the try that was answered, without the wait for a worker. */
  readonly milliseconds: number;
  readonly version: string | null;
}

export interface Outgoing {
  readonly body: Blob | string;
  readonly contentType: string;
}

/** The token stays in this tab, and goes when it closes. */
export function saveToken(token: string): void {
  if (token) sessionStorage.setItem(TOKEN_KEY, token);
  else sessionStorage.removeItem(TOKEN_KEY);
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

export async function getText(path: string, signal?: AbortSignal): Promise<string> {
  return textOf(await send(path, signal));
}

export async function getJson<T>(path: string, signal?: AbortSignal): Promise<T> {
  return JSON.parse(await getText(path, signal));
}

/** Posts, and waits out a sleeping fleet or a queued request. `onWait` gets what the server says meanwhile. */
export async function post(
  path: string,
  outgoing: Outgoing,
  signal: AbortSignal,
  onWait: (reason: string) => void,
): Promise<Answer> {
  const deadline = performance.now() + MAX_WAIT_MS;
  let queuedPath: string | undefined;
  for (let started = performance.now(); ; ) {
    const response = await (queuedPath ? send(queuedPath, signal) : send(path, signal, outgoing));
    const retryAfter = response.headers.get('retry-after');
    const waits = response.status === 202 || (retryAfter !== null && [429, 503].includes(response.status));
    if (!waits || performance.now() > deadline) {
      const text = await textOf(response);
      return {
        text,
        milliseconds: performance.now() - started,
        version: response.headers.get(MODEL_VERSION_HEADER),
      };
    }
    if (response.status === 202)
      queuedPath ??= `/v1/requests/${encodeURIComponent((await response.json()).id)}`;
    onWait(response.status === 202 ? 'The request is queued.' : reasonOf(await response.text(), response));
    await pause(Math.min(5, Number(retryAfter) || 1) * 1000, signal);
    if (queuedPath === undefined) started = performance.now();
  }
}

export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(signal.reason);
    signal.addEventListener('abort', stop, { once: true });
    setTimeout(() => resolve(signal.removeEventListener('abort', stop)), milliseconds);
    if (signal.aborted) stop();
  });
}

async function send(path: string, signal: AbortSignal | undefined, outgoing?: Outgoing): Promise<Response> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = {
    ...(token && { authorization: `Bearer ${token}` }),
    ...(outgoing && { 'content-type': outgoing.contentType }),
  };
  const method = outgoing ? 'POST' : 'GET';
  return fetch(BASE_URL + path, { method, headers, body: outgoing?.body, signal }).catch((cause) => {
    throw new Error(`Nothing answers at ${BASE_URL}. Is the server still running?`, { cause });
  });
}

async function textOf(response: Response): Promise<string> {
  const text = await response.text();
  if (response.status === 200) return text;
  const reason = reasonOf(text, response);
  throw response.status === 401 || response.status === 403 ? new SignInNeeded(reason) : new Error(reason);
}

function reasonOf(text: string, { status }: Response): string {
  try {
    // The second is how API Gateway words its own refusals.
    const { error, message } = JSON.parse(text);
    return String(error ?? message ?? text);
  } catch {
    return `HTTP ${status}: ${text.slice(0, 300)}`;
  }
}
