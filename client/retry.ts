import { REQUEST_STATE_HEADER } from '../contracts/headers.ts';
import { ConnectionError } from './connection.ts';

const PASSING_STATUSES = [429, 502, 503];
const MAX_PAUSE_MS = 5_000;

/** Tries again after a lost connection, a full server or throttling. The last reply is returned as it is. */
export async function withRetries(
  send: () => Promise<Response>,
  retries: number,
  signal: AbortSignal,
): Promise<Response> {
  for (let attempt = 0; ; attempt++) {
    let askedMs = 0;
    try {
      const response = await send();
      // A queued request's result is final, whatever its status.
      const passing =
        PASSING_STATUSES.includes(response.status) && !response.headers.has(REQUEST_STATE_HEADER);
      if (!passing || attempt >= retries) return response;
      askedMs = Number(response.headers.get('retry-after')) * 1000 || 0;
      await response.body?.cancel();
    } catch (error) {
      if (!(error instanceof ConnectionError) || attempt >= retries) throw error;
    }
    await pause(Math.max(askedMs, backOffMs(attempt)), signal);
  }
}

/** Grows with each attempt, and is spread so that callers who began together do not stay together. */
export function backOffMs(attempt: number): number {
  return Math.min(200 * 1.6 ** attempt, MAX_PAUSE_MS) * (0.5 + Math.random() / 2);
}

export function pause(ms: number, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const onAbort = (): void => {
      clearTimeout(timer);
      reject(signal.reason);
    };
    const timer = setTimeout(() => {
      signal.removeEventListener('abort', onAbort);
      resolve();
    }, ms);
    signal.addEventListener('abort', onAbort, { once: true });
  });
}
