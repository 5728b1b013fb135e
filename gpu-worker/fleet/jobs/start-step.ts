import type { JobRecord } from '../../../contracts/jobs/record.ts';
import type { LiveJob } from './live-job.ts';
import { type DataFile, isSmallJob, shardBytesFor } from './plan.ts';
import { finishJob, type Published } from './publish.ts';
import { cutFile, type Piece, scoreFile } from './score-file.ts';

/** Pins the model. Then it scores a file of one small shard on the spot, and sends any other job to be split. */
export async function startJob(job: LiveJob): Promise<void> {
  const file = droppedFile(job.record);
  const published = await job.withModel(async (model): Promise<Published | undefined> => {
    // Two deliveries may score a small file at once, which a model that keeps state would notice.
    if (!isSmallJob(job.record) || model.signature.statefulOp !== undefined) return undefined;

    const cut = await cutFile(
      job,
      model,
      file,
      shardBytesFor(file.sizeBytes, job.services.settings.shardBytes),
    );
    const pieces: Piece[] = [];
    for await (const piece of cut.pieces) if (pieces.push(piece) > 1) return undefined;
    return scoreFile(job, model, file, { ...cut, pieces });
  });
  await (published === undefined ? job.send({ step: 'split' }) : finishJob(job, published));
}

export function droppedFile({ input: { key, sizeBytes, etag }, name }: JobRecord): DataFile {
  return { key, sizeBytes, etag, name };
}
