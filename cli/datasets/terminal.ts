import { once } from 'node:events';
import { type ByteSink, truncationNote } from '../../gpu-worker/datasets/scoring/score-shard.ts';

/** A sink that waits for a slow reader, and ends the program quietly when the reader, such as `head`, has gone. */
export function sinkTo(stream: NodeJS.WriteStream): ByteSink {
  stream.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
    process.exit();
  });
  return async (bytes) => {
    if (!stream.write(bytes)) await once(stream, 'drain');
  };
}

export interface Counts {
  records: number;
  failed: number;
  truncated?: number;
}

/** Says how it went, and makes the program fail if any record did. */
export function reportCounts({ records, failed, truncated }: Counts): void {
  if (truncated) process.stderr.write(`note: ${truncationNote(truncated)}\n`);
  process.stderr.write(`${records - failed} done, ${failed} failed\n`);
  if (failed > 0) process.exitCode = 1;
}
