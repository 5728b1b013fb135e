import { randomUUID } from 'node:crypto';
import { type FileHandle, open, unlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Chunks } from '../../datasets/byte-source.ts';

const MEMORY_BYTES = 2 ** 21;

/** Bytes that are written once, in order, and then read as often as needed. Past 2 MiB they lie on disk. */
export class Spool {
  size = 0;
  private pending: Uint8Array[] = [];
  private file: FileHandle | undefined;
  private fileBytes = 0;

  /** Wait for one write before the next. */
  readonly write = async (bytes: Uint8Array): Promise<void> => {
    this.pending.push(bytes);
    this.size += bytes.length;
    if (this.size - this.fileBytes < MEMORY_BYTES) return;
    this.file ??= await openNameless();
    await this.file.appendFile(Buffer.concat(this.pending));
    this.pending = [];
    this.fileBytes = this.size;
  };

  async *read(): Chunks {
    for (let at = 0; this.file !== undefined && at < this.fileBytes; ) {
      const chunk = Buffer.allocUnsafe(Math.min(MEMORY_BYTES, this.fileBytes - at));
      const { bytesRead } = await this.file.read(chunk, 0, chunk.length, at);
      if (bytesRead === 0) throw new Error('A temporary file of results was cut short.');
      at += bytesRead;
      yield chunk.subarray(0, bytesRead);
    }
    yield* this.pending;
  }

  async close(): Promise<void> {
    await this.file?.close();
  }
}

/** With no name, its space comes back even if the process is killed. */
async function openNameless(): Promise<FileHandle> {
  const path = join(tmpdir(), `tensorlane-${randomUUID()}`);
  const file = await open(path, 'wx+', 0o600);
  await unlink(path);
  return file;
}

/** The spools that `work` asks for last until it settles. */
export async function withSpools<T>(work: (newSpool: () => Spool) => Promise<T>): Promise<T> {
  const spools: Spool[] = [];
  try {
    return await work(() => spools[spools.push(new Spool()) - 1] as Spool);
  } finally {
    await Promise.all(spools.map((spool) => spool.close()));
  }
}
