/** How much of an average the latest run makes up. */
const WEIGHT = 0.2;
const GROWTH = 1.25;

/** What a model's recent runs took, and what follows from that. */
export class RunCosts {
  /** The most rows to join into a run that should meet the latency target. */
  rowLimit: number;
  private readonly budgetMs: number;
  private meanMs = 0;
  private meanRows = 0;

  constructor(latencyTargetMs = Number.POSITIVE_INFINITY) {
    // A call waits for one run to end, and then takes part in another.
    this.budgetMs = latencyTargetMs / 2;
    this.rowLimit = Number.isFinite(latencyTargetMs) ? 1 : Number.POSITIVE_INFINITY;
  }

  record(rows: number, elapsedMs: number): void {
    this.meanMs += WEIGHT * (elapsedMs - this.meanMs);
    this.meanRows += WEIGHT * (rows - this.meanRows);
    // Time grows no faster than rows do, so this many would have been quick enough.
    const affordable = Math.max(1, Math.floor((rows * this.budgetMs) / elapsedMs));
    if (elapsedMs > this.budgetMs) this.rowLimit = Math.min(this.rowLimit, affordable);
    else if (rows > 0)
      this.rowLimit = Math.max(this.rowLimit, Math.min(affordable, Math.ceil(rows * GROWTH)));
  }

  /** How long so many rows would keep one runner busy. */
  millisecondsFor(rows: number): number {
    return this.meanRows > 0 ? (rows * this.meanMs) / this.meanRows : 0;
  }
}
