/** Reads request bodies with nothing of Node's, so that the client can do so in a browser too. */
import { quote, TensorlaneError } from '../errors.ts';

type Bytes = Uint8Array<ArrayBuffer>;

/** Deflate grows 1,032-fold at most, so one slice never inflates to more than about 4 MiB. */
const SLICE_BYTES = 4096;

export function isForm(contentType: string): boolean {
  return /^multipart\/form-data/i.test(contentType);
}

/**
 * Whether a body looks like a binary file that was sent with `curl -d @FILE`. That drops every NUL, CR and LF,
 * leaves the other control characters, which text lacks, and gives the body this type.
 */
export function isStrippedByCurl(body: Uint8Array, contentType: string | undefined): boolean {
  return (
    contentType === 'application/x-www-form-urlencoded' &&
    body.subarray(0, 512).some((byte) => byte < 0x20 && byte !== 0x09) &&
    ![0x00, 0x0a, 0x0d].some((byte) => body.includes(byte))
  );
}

export function parseForm(body: Uint8Array, contentType: string): Promise<FormData> {
  const headers = { 'content-type': contentType };
  return new Response(body as Bytes, { headers }).formData().catch((cause: unknown) => {
    throw new TensorlaneError(
      'invalid',
      `The body is not a form of the type ${quote(contentType, 120)}. ` +
        'Leave Content-Type to the client that writes the form, which adds its boundary.',
      { cause },
    );
  });
}

/** The inflated body in pieces, or nothing if it has over `maxBytes`. Rejects if the body is damaged. */
export async function inflate(
  body: Uint8Array,
  encoding: 'gzip' | 'deflate',
  maxBytes: number,
): Promise<Bytes[] | undefined> {
  const reader = slicesOf(body).pipeThrough(new DecompressionStream(encoding)).getReader();
  const pieces: Bytes[] = [];
  for (let size = 0; size <= maxBytes; ) {
    const { done, value } = await reader.read();
    if (done) return pieces;
    pieces.push(value);
    size += value.length;
  }
  reader.cancel().catch(() => {});
  return undefined;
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
