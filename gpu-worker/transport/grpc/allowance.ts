import { TensorlaneError } from '../../../contracts/errors.ts';
import { SMALL_REQUEST_BYTES } from '../small-request.ts';

/** The request bytes that all of a server's calls hold together. */
export interface HeldBytes {
  readonly limit: number;
  total: number;
}

/** One call's part of them. */
export class Allowance {
  readonly #held: HeldBytes;
  #own = 0;
  #closed = false;

  constructor(held: HeldBytes) {
    this.#held = held;
  }

  /** Throws if the server now holds too much. The bytes count until they are given back, either way. */
  take(bytes: number): void {
    this.#add(bytes);
    if (this.#own <= SMALL_REQUEST_BYTES || this.#held.total <= this.#held.limit) return;
    const limit = this.#held.limit / 2 ** 20;
    throw new TensorlaneError('busy', `the server holds ${limit} MiB of requests already. Try again shortly`);
  }

  giveBack(bytes: number): void {
    this.#add(-bytes);
  }

  close(): void {
    this.#add(-this.#own);
    this.#closed = true;
  }

  #add(bytes: number): void {
    if (this.#closed) return;
    this.#own += bytes;
    this.#held.total += bytes;
  }
}
