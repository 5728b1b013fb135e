/** A load that began longer ago than this may have slept through a freeze of the function. */
const MAX_JOIN_MS = 5_000;

/** The latest result of `load`. Callers share one load, and a failed one leaves the old value in use. */
export class Cached<T> {
  private latest?: { readonly value: T; readonly at: number };
  private loading?: { readonly promise: Promise<T>; readonly at: number };

  constructor(private readonly load: () => Promise<T>) {}

  /** The value, if one this fresh is at hand. */
  peek(maxAgeMs: number): T | undefined {
    return this.latest && Date.now() - this.latest.at < maxAgeMs ? this.latest.value : undefined;
  }

  async get(maxAgeMs: number): Promise<T> {
    return this.peek(maxAgeMs) ?? this.refresh();
  }

  refresh(): Promise<T> {
    const at = Date.now();
    if (this.loading !== undefined && at - this.loading.at < MAX_JOIN_MS) return this.loading.promise;
    const promise = this.load()
      .catch((error): T => {
        if (this.latest === undefined) throw error;
        return this.latest.value;
      })
      .then((value): T => {
        if (this.latest === undefined || this.latest.at <= at) this.latest = { value, at };
        return value;
      })
      .finally(() => {
        if (this.loading?.promise === promise) this.loading = undefined;
      });
    this.loading = { promise, at };
    return promise;
  }
}
