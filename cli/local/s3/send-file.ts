import { closeSync, read } from 'node:fs';
import type { Writable } from 'node:stream';
import { promisify } from 'node:util';

const CHUNK_BYTES = 2 ** 18;

/**
 * Writes part of an open file, `end` included, then closes both. It reads into one buffer again and again: the new
 * buffers of a stream would set off several full collections a second, each of which takes every core.
 */
export async function sendFile(fd: number, start: number, end: number, target: Writable): Promise<void> {
  const buffer = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, end + 1 - start));
  let written = (): void => {};
  // A write to a connection that has gone may never call back.
  target.on('close', () => written());
  try {
    for (let at = start; at <= end && !target.destroyed; ) {
      const { bytesRead } = await promisify(read)(fd, buffer, 0, Math.min(buffer.length, end + 1 - at), at);
      if (bytesRead === 0) throw new Error(`The file ends at byte ${at}, before its recorded size.`);
      at += bytesRead;
      await new Promise<void>((resolve) => {
        written = resolve;
        target.write(buffer.subarray(0, bytesRead), () => resolve());
      });
    }
    target.end();
  } finally {
    closeSync(fd);
  }
}
