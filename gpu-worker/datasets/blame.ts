import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { Chunks } from './byte-source.ts';

/**
 * A decoder reports a failure to fetch its input as it reports bad input, but only the second makes trying again
 * pointless. This remembers which errors came from the storage.
 */
export class Blame {
  private readonly what: string;
  private storageError?: { readonly error: unknown };

  constructor(what: string) {
    this.what = what;
  }

  async *watch(chunks: Chunks): Chunks {
    try {
      yield* chunks;
    } catch (error) {
      this.storageError ??= { error };
      throw error;
    }
  }

  /** The error to throw in place of one that the decoder threw. */
  explain(cause: unknown): unknown {
    if (this.storageError) return this.storageError.error;
    if (cause instanceof TensorlaneError) return cause;
    return new TensorlaneError('invalid', `${this.what} is damaged or cut short (${messageOf(cause)}).`, {
      cause,
    });
  }
}
