import {
  GATEWAY_LIMITS,
  REQUESTS_PATH,
  type RequestTicket,
  type ResultLink,
  type UploadOrder,
} from '../contracts/gateway-api.ts';
import { REQUEST_STATE_HEADER } from '../contracts/headers.ts';
import type { Connection, RequestOptions } from './connection.ts';
import { requireSuccess } from './errors.ts';
import { backOffMs, pause, withRetries } from './retry.ts';

/** Giving up on a poll loses work that is already paid for, so polls outlast about a minute of trouble. */
const POLL_RETRIES = 20;

export interface DeliverySettings {
  readonly waitSeconds: number;
  readonly retries: number;
  readonly signal: AbortSignal;
  readonly onQueued?: (id: string) => void;
}

/** POSTs a call to a model and resolves to the model's own reply, by whichever way the call has to go. */
export async function deliver(
  connection: Connection,
  path: string,
  request: RequestOptions,
  settings: DeliverySettings,
): Promise<Response> {
  const { waitSeconds, retries, signal } = settings;
  const body = typeof request.body === 'string' ? new TextEncoder().encode(request.body) : request.body;
  if (body !== undefined && body.length > GATEWAY_LIMITS.requestBytes) {
    const order: UploadOrder = { path, sizeBytes: body.length, headers: request.headers };
    const offer = await withRetries(
      () => connection.fetch(REQUESTS_PATH, { body: JSON.stringify(order), signal }),
      retries,
      signal,
    );
    if (offer.status === 201) return upload(connection, await offer.json(), body, settings);
    // A worker on its own has no such route, and takes large bodies directly.
    if (![400, 404, 405].includes(offer.status) || (await isGateway(connection, signal))) return offer;
    await offer.body?.cancel();
  }

  const headers = { ...request.headers, prefer: `respond-async, wait=${waitSeconds}` };
  const response = await withRetries(
    () => connection.fetch(path, { method: 'POST', headers, body, signal }),
    retries,
    signal,
  );
  if (response.headers.get(REQUEST_STATE_HEADER) !== 'queued') return response;
  const { id }: RequestTicket = await response.json();
  return collect(connection, id, settings);
}

/** A gateway's upload route refuses a GET by its method, where a worker knows no such path. */
async function isGateway(connection: Connection, signal: AbortSignal): Promise<boolean> {
  const { status, body } = await connection.fetch(REQUESTS_PATH, { signal });
  await body?.cancel();
  return status === 405;
}

async function upload(
  connection: Connection,
  { id, uploadUrl = '' }: RequestTicket,
  body: Uint8Array,
  settings: DeliverySettings,
): Promise<Response> {
  const { retries, signal } = settings;
  const put = (): Promise<Response> =>
    connection.fetchUnsigned(uploadUrl, { method: 'PUT', body: body as BodyInit, signal });
  await (await requireSuccess(await withRetries(put, retries, signal))).body?.cancel();
  return collect(connection, id, settings);
}

async function collect(
  connection: Connection,
  id: string,
  { signal, onQueued }: DeliverySettings,
): Promise<Response> {
  const path = `${REQUESTS_PATH}/${id}`;
  onQueued?.(id);
  try {
    for (let poll = 0; ; poll++) {
      await pause(backOffMs(poll), signal);
      const response = await withRetries(
        () => connection.fetch(`${path}?link=true`, { signal }),
        POLL_RETRIES,
        signal,
      );
      if (response.headers.get(REQUEST_STATE_HEADER) === 'linked') {
        return await download(connection, await response.json(), signal);
      }
      if (response.status !== 202) return response;
      await response.body?.cancel();
    }
  } catch (error) {
    // Nobody will read the result, so spare the fleet the work.
    if (signal.aborted) connection.fetch(path, { method: 'DELETE' }).catch(() => {});
    throw error;
  }
}

async function download(
  connection: Connection,
  { url, status, headers }: ResultLink,
  signal: AbortSignal,
): Promise<Response> {
  const stored = await withRetries(() => connection.fetchUnsigned(url, { signal }), POLL_RETRIES, signal);
  return new Response((await requireSuccess(stored)).body, { status, headers });
}
