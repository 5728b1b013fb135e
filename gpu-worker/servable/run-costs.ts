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
