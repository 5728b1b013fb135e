import { kindOf } from '../../../contracts/errors.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { runFailure } from '../run-failure.ts';
import type { Session } from './session.ts';

/** Past this many copies of a model, further buckets share the first. */
const MAX_BUCKET_SESSIONS = 8;

/**
 * A session for each bucket. A convolution remembers its plan only for the last shape that it saw, and making a plan
 * takes longer than a run does. With one session for each batch size, no session sees its shape change.
 */
export class BucketSessions {
  private readonly others = new Map<number, { readonly session: Promise<Session>; runs: number }>();

  /** `first` is for single rows, and for runs of no bucket. */
  constructor(
    private readonly first: Session,
    private readonly open: () => Promise<Session>,
  ) {}

  async run(
    bucket: number | undefined,
    inputs: NamedTensors,
    outputs: readonly string[],
  ): Promise<NamedTensors> {
    const { others } = this;
    const isShared = bucket === undefined || bucket === 1;
    if (isShared || (!others.has(bucket) && others.size === MAX_BUCKET_SESSIONS))
      return this.first.run(inputs, outputs);
    const entry = others.get(bucket) ?? { session: this.open(), runs: 0 };
    others.set(bucket, entry);
    entry.runs++;
    let session: Session | undefined;
    try {
      session = await entry.session;
      return await session.run(inputs, outputs);
    } catch (cause) {
      const error = runFailure(cause, true);
      // A session that has run out of memory keeps what it took, which a smaller bucket needs.
      if (session === undefined || kindOf(error) === 'busy') others.delete(bucket);
      throw error;
    } finally {
      if (--entry.runs === 0 && others.get(bucket) !== entry) session?.release();
    }
  }

  async release(): Promise<void> {
    for (const { session } of this.others.values()) (await session).release();
    this.first.release();
  }
}
