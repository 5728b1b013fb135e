import { type ByteSource, bufferSource, readBytes } from '../../datasets/byte-source.ts';
import type { Layout, Shard } from '../../datasets/layout.ts';
import { partitionsOf } from '../../datasets/partitions.ts';
import { scoreShard } from '../../datasets/scoring/score-shard.ts';
import { splitDataset } from '../../datasets/split.ts';
import type { JobModel, LiveJob } from './live-job.ts';
import { type DataFile, SMALL_FILE_BYTES } from './plan.ts';
import { type Published, publishFile, type ScoredShard } from './publish.ts';
import { s3Source } from './s3-source.ts';
import { Spool } from './spool.ts';
import { EMPTY_TALLY } from './tally.ts';

export interface Piece {
  readonly shard: Shard;
  readonly spool?: Uint8Array;
}

export interface CutFile {
  readonly source: ByteSource;
  readonly layout: Layout;
  readonly pieces: AsyncIterable<Piece> | Iterable<Piece>;
}

export async function cutFile(
  job: LiveJob,
  model: JobModel,
  file: DataFile,
  shardBytes: number,
): Promise<CutFile> {
  let source = s3Source(job.bucket, file, file.name);
  // The splitter looks at a file several times, and for a small one each look would cost a call.
  if (file.sizeBytes <= SMALL_FILE_BYTES)
    source = bufferSource(file.name, await readBytes(source, 0, file.sizeBytes));
  const { shardRecords } = job.services.settings;
  const { folder, partitionPath = '' } = job.record.options ?? {};
  const partitions = partitionsOf(partitionPath + (folder ? `${job.record.name}/${file.name}` : file.name));
  const { layout, shards } = await splitDataset(source, { ...model, shardBytes, shardRecords, partitions });
  return { source, layout, pieces: shards };
}

/** Scores every piece of a file here, and publishes its results. */
export async function scoreFile(
  job: LiveJob,
  model: JobModel,
  file: DataFile,
  { source, layout, pieces }: CutFile,
): Promise<Published> {
  // An empty file among the results would stop pandas and Polars from reading them as one table.
  if (layout.format === 'empty') return EMPTY_TALLY;
  return withSpools(async (newSpool) => {
    const scored: ScoredShard[] = [];
    for await (const { shard, spool } of pieces) {
      const bytes = spool === undefined ? source : bufferSource(file.name, spool);
      scored.push(await scorePiece(job, model, { layout, shard, source: bytes }, newSpool));
    }
    return publishFile(job, file, layout, scored);
  });
}

export async function scorePiece(
  { signal, services: { metrics } }: LiveJob,
  model: JobModel,
  piece: { readonly layout: Layout; readonly shard: Shard; readonly source: ByteSource },
  newSpool: () => Spool,
): Promise<ScoredShard> {
  const [results, errors] = [newSpool(), newSpool()];
  const summary = await scoreShard({
    ...model,
    ...piece,
    results: results.write,
    errors: errors.write,
    signal,
  });
  metrics.series('BatchRecords')(summary.records - summary.failed);
  metrics.series('BatchRecordErrors')(summary.failed);
  return { summary, results, errors };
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
