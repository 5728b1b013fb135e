import type { S3Client } from '@aws-sdk/client-s3';

const HEADER = 'x-amz-content-sha256';
/** Below this, hashing takes less time than handing it to another thread. */
const MIN_BYTES = 2 ** 16;

/** The SDK hashes each upload on the event loop in order to sign it, and live calls would wait for every part. */
export function hashOffThread(s3: S3Client): S3Client {
  s3.middlewareStack.add(
    (next) => async (args) => {
      const { body, headers } = args.request as { body: unknown; headers: Record<string, string> };
      if (ArrayBuffer.isView(body) && body.byteLength >= MIN_BYTES && headers[HEADER] === undefined)
        headers[HEADER] = Buffer.from(await crypto.subtle.digest('SHA-256', body as BufferSource)).toString(
          'hex',
        );
      return next(args);
    },
    { step: 'build', priority: 'low', name: 'hashOffThread' },
  );
  return s3;
}
