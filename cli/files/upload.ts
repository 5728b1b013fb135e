import type { Bucket, PutOptions } from '../../contracts/aws/bucket.ts';
import { formatBytes, quote } from '../../contracts/errors.ts';
import { type ByteSource, type Chunks, importFileAccess } from '../../gpu-worker/index.ts';
import { startProgress } from '../terminal/progress.ts';

const { uploadIf } = await importFileAccess();

import pLimit from 'p-limit';

export interface Transfer {
  readonly key: string;
  readonly source: ByteSource;
  readonly options?: PutOptions;
}

export const FILES_AT_ONCE = 16;

/** Uploads under one progress bar. Each round begins when the one before it is whole. */
export async function uploadFiles(bucket: Bucket, rounds: readonly (readonly Transfer[])[]): Promise<void> {
  const total = rounds.flat().reduce((sum, { source }) => sum + (source.size ?? 0), 0);
  const bar = startProgress('Uploading');
  let sent = 0;
  async function* counted(source: ByteSource): Chunks {
    if (source.size === 0) return;
    for await (const chunk of source.read()) {
      yield chunk;
      sent += chunk.length;
      bar.update(sent, total, formatBytes(sent));
    }
  }
  const limit = pLimit(FILES_AT_ONCE);
  try {
    for (const round of rounds) {
      await limit.map(round, async ({ key, source, options = {} }) => {
        if (!(await uploadIf(bucket, key, counted(source), source.size ?? 0, options))) {
          throw new Error(`S3 broke off the upload of ${quote(key, 200)}. Run the command again.`);
        }
      });
    }
  } finally {
    limit.clearQueue();
    bar.finish();
  }
}
