/** What both ends of the copy of a pinned file need: from its publisher to the bucket, and from there to a worker. */
import { createHash } from 'node:crypto';

const TRIES = 3;

/** Passes `bytes` on, and throws in place of ending unless they had the hash. `source` names them in that error. */
export async function* checkHash(
  bytes: AsyncIterable<Uint8Array>,
  sha256: string,
  source: string,
): AsyncGenerator<Uint8Array> {
  const hash = createHash('sha256');
  for await (const chunk of bytes) {
    hash.update(chunk);
    yield chunk;
  }
  if (hash.digest('hex') !== sha256) throw new Error(`${source} does not have the pinned SHA-256 hash.`);
}

/** Starts a download again if it fails. Neither `fetch` nor the AWS SDK repeats one whose body breaks off. */
export async function withRetries(download: () => Promise<void>): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await download();
    } catch (error) {
      if (attempt === TRIES) throw error;
    }
  }
}
