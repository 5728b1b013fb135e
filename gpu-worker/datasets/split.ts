import { Growth } from './archives/growth.ts';
import { ByteCursor } from './byte-cursor.ts';
import { type ByteSource, type Chunks, readRange, type SizedSource } from './byte-source.ts';
import { type SplitOptions, spooledCut } from './cut.ts';
import type { Layout, Shard } from './layout.ts';
import { openDataset } from './open-dataset.ts';
import { withPartitions } from './partitions.ts';
import { chooseOutput } from './writers/output-layout.ts';

export type { SplitOptions };

export interface Split {
  readonly layout: Layout;
  /** At least one. A `spool` holds the shard's own bytes, where the file cannot be read from the middle. */
  readonly shards: AsyncIterable<{ readonly shard: Shard; readonly spool?: Uint8Array }>;
}

/**
 * Works out what a file is, and cuts it at record boundaries. The same file and options always give the same
 * shards. A file that cannot be read is refused with a kind that `isBadData` knows, here or while it is cut.
 */
export async function splitDataset(source: ByteSource, given: SplitOptions): Promise<Split> {
  const { partitions } = given;
  const options = { ...given, servable: withPartitions(given, partitions) };
  // A run that changes state sees the records in order, so they stay together.
  const sizes = options.signature.statefulOp
    ? { shardBytes: Number.MAX_SAFE_INTEGER, shardRecords: undefined }
    : {};
  let bytesRead = 0;
  async function* counted(): Chunks {
    for await (const chunk of source.size === undefined ? source.read() : readRange(source, 0, source.size)) {
      bytesRead += chunk.length;
      yield chunk;
    }
  }
  const cursor = new ByteCursor(counted());
  const file = {
    name: source.name,
    cursor,
    source: source.size === undefined ? undefined : (source as SizedSource),
  };
  const growth = new Growth(() => source.size ?? bytesRead);
  const dataset = await openDataset(file, { ...options, ...sizes }, growth).catch(async (error: unknown) => {
    await cursor.close();
    throw error;
  });
  const { input, cuts, notes = [], raw, signature } = dataset;
  const layout: Layout = {
    version: 1,
    ...input,
    ...chooseOutput(dataset, options),
    raw,
    signature,
    partitions,
    notes,
  };

  async function* shards(): Split['shards'] {
    let weight = 0;
    let count = 0;
    try {
      for await (const { shard, spool } of cuts) {
        weight += shard.bytes;
        count++;
        const sourceEnd = Math.min(spool ? bytesRead : weight, source.size ?? Infinity);
        yield { shard: { ...shard, spooled: spool !== undefined, sourceEnd }, spool };
      }
    } finally {
      await cursor.close();
    }
    if (count === 0)
      yield { shard: { ...spooledCut(new Uint8Array()).shard, spooled: false, sourceEnd: bytesRead } };
  }
  return { layout, shards: shards() };
}
