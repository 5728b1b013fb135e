/**
 * How many rows a run has. A GPU plans its work anew for each shape, so there a run is padded up to one of a few
 * sizes, its buckets, and each of those is planned before the model is ready.
 */
import type { BatchingConfig } from '../config/model-config.ts';

/** So many rows of padding cost less than another run would, however few the real ones. */
const CHEAP_PADDING_ROWS = 3;
/** Otherwise a bucket is used if it would be fuller than this. */
const LEAST_FILL = 2 / 3;

/** Memory may have run out because of another model. After this long, a larger run is tried again. */
const SHORTAGE_MS = 10 * 60_000;
const MAX_SHORTAGES = 256;

/**
 * The buckets for runs of up to `limit` rows, in rising order. Where the settings list none, each is `step` times the
 * one before, and the preferred sizes take the place of those among them.
 */
export function planBuckets(
  { buckets, preferredSizes = [], maxBatchSize }: BatchingConfig,
  limit: number,
  step: number,
): number[] {
  const within = (sizes: readonly number[]): number[] =>
    [...new Set(sizes)].filter((size) => size <= limit).sort((a, b) => a - b);
  if (Array.isArray(buckets)) return within([...buckets, limit]);

  const top = limit === maxBatchSize ? limit : 2 ** Math.floor(Math.log2(limit));
  const steps = [top];
  for (let size = 1; size < top; size *= step) steps.push(size);
  const [least, greatest] = [Math.min(...preferredSizes), Math.max(...preferredSizes)];
  return within([...steps.filter((size) => size < least || size > greatest), ...preferredSizes]);
}

/** The size to which so many rows are padded: the smallest bucket that holds them, if it is within `limit`. */
export function bucketFor(
  rows: number,
  buckets: readonly number[] | undefined,
  limit: number,
): number | undefined {
  return buckets?.find((size) => size >= rows && size <= limit);
}

/** How many of the waiting rows to run now. Of 20, it is quicker to run 16 and then 4 than to pad them to 32. */
export function rowsToRun(waiting: number, limit: number, buckets: readonly number[] | undefined): number {
  const rows = Math.min(waiting, limit);
  const padded = bucketFor(rows, buckets, limit);
  if (padded !== undefined && (padded - rows <= CHEAP_PADDING_ROWS || rows > padded * LEAST_FILL))
    return rows;
  return buckets?.findLast((size) => size <= rows) ?? rows;
}

/** For each shape of row, the largest run that fits in memory, going by those that did not. */
export class RowLimits {
  /** What the warm-up found. Larger runs were never planned, so these hold for as long as the model is loaded. */
  private readonly warmed = new Map<string, number>();
  private readonly shortages = new Map<string, { readonly rows: number; readonly until: number }>();

  of(key: string | undefined): number {
    if (key === undefined || this.warmed.size + this.shortages.size === 0) return Infinity;
    const shortage = this.shortages.get(key);
    return shortage !== undefined && shortage.until > Date.now()
      ? shortage.rows
      : (this.warmed.get(key) ?? Infinity);
  }

  noteWarmed(key: string, rows: number): void {
    this.warmed.set(key, rows);
  }

  /** A run of so many rows ran out of memory. */
  noteShortage(key: string, rows: number): void {
    const { shortages } = this;
    shortages.set(key, {
      rows: Math.min(this.of(key), Math.max(1, rows >> 1)),
      until: Date.now() + SHORTAGE_MS,
    });
    if (shortages.size > MAX_SHORTAGES) shortages.delete(shortages.keys().next().value as string);
  }
}

/** How much of an average the latest run makes up. */
const WEIGHT = 0.2;

/** What a model's recent runs took, and what follows from that. */
export class RunCosts {
  /** The most rows to join into a run that should end in time. The first run shows how many. */
  rowLimit: number = Number.POSITIVE_INFINITY;
  private readonly budgetMs: number;
  private meanMs = 0;
  private meanRows = 0;

  constructor(latencyTargetMs = Number.POSITIVE_INFINITY) {
    // A call waits for one run to end, and then takes part in another.
    this.budgetMs = latencyTargetMs / 2;
  }

  record(rows: number, elapsedMs: number): void {
    // Time grows no faster than rows do, so this many would have been quick enough.
    const affordable = Math.max(1, Math.floor((rows * this.budgetMs) / elapsedMs) || 1);
    const shrinks = elapsedMs > this.budgetMs || this.meanRows === 0;
    this.rowLimit = shrinks ? Math.min(this.rowLimit, affordable) : Math.max(this.rowLimit, affordable);
    this.meanMs += WEIGHT * (elapsedMs - this.meanMs);
    this.meanRows += WEIGHT * (rows - this.meanRows);
  }

  /** How long so many rows would keep one runner busy. */
  millisecondsFor(rows: number): number {
    return this.meanRows > 0 ? (rows * this.meanMs) / this.meanRows : 0;
  }
}
