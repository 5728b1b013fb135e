import { GATEWAY_LIMITS } from '../contracts/limits.ts';

/** Deflate grows 1,032-fold at most, so one slice never inflates to more than about 4 MiB. */
const SLICE_BYTES = 4096;

/**
 * Whether a body may be sent to the gateway itself. API Gateway inflates a compressed one before the gateway measures
 * it, so this inflates it too, keeping nothing and stopping at the limit.
 */
export async function fitsGateway(body: Uint8Array, headers: Headers): Promise<boolean> {
  if (body.length > GATEWAY_LIMITS.requestBytes) return false;
  const encoding = headers.get('content-encoding')?.toLowerCase();
  if (encoding !== 'gzip' && encoding !== 'deflate') return true;

  const reader = slicesOf(body).pipeThrough(new DecompressionStream(encoding)).getReader();
  try {
    for (let size = 0; size <= GATEWAY_LIMITS.requestBytes; ) {
      const { done, value } = await reader.read();
      if (done) return true;
      size += value.length;
    }
  } catch {
    // The server says what is wrong with a damaged body.
    return true;
  }
  reader.cancel().catch(() => {});
  return false;
}

function slicesOf(body: Uint8Array): ReadableStream<BufferSource> {
  let at = 0;
  return new ReadableStream({
    pull(controller): void {
      controller.enqueue(body.subarray(at, at + SLICE_BYTES) as BufferSource);
      at += SLICE_BYTES;
      if (at >= body.length) controller.close();
    },
  });
}
