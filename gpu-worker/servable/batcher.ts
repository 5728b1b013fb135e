import { kindOf, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import { shareLoans } from '../tensor/loans.ts';
import { mapTensors, type NamedTensors, sliceRows } from '../tensor/tensor.ts';
import { rowsToRun } from './batch-sizes.ts';
import { RunCosts } from './run-costs.ts';
import { hasRows, Runner, type RunSettings, sliceTask, type Task } from './runner.ts';

/** However slow the model, this many calls may wait for it. */
const SHORTEST_QUEUE = 8;
/** A model with room starts on so many calls, and runs while the event loop reads the rest of a burst. */
const EARLY_START_CALLS = 16;

export interface BatcherSettings extends RunSettings {
  readonly concurrency: number;
  /** Whether live calls wait for a job's runs too. On a GPU they do in any case, and each run takes memory. */
  readonly sharesRuns?: boolean;
  readonly preferredSizes?: readonly number[];
  readonly maxDelayMs: number;
  readonly maxQueuedCalls: number;
  readonly maxQueueMs: number;
  readonly latencyTargetMs: number | undefined;
  readonly onStart: (task: Task, waitedMs: number) => void;
}

interface Waiter {
  readonly task: Task;
  readonly since: number;
  readonly resolve: (outputs: NamedTensors) => void;
  readonly reject: (error: unknown) => void;
}

interface Lane {
  waiters: Waiter[];
  waitingRows: number;
  running: number;
  /** Calls accepted and not yet answered, and their input bytes. */
  calls: number;
  bytes: number;
}

/**
 * Joins the calls to one model that are waiting when it has room for a run. It never waits for more unless
 * `maxDelayMs` says so: batches grow by themselves, from the calls that arrive while the model is busy.
 */
export class Batcher {
  private readonly settings: BatcherSettings;
  private readonly live: Lane = { waiters: [], waitingRows: 0, running: 0, calls: 0, bytes: 0 };
  private readonly background: Lane = { waiters: [], waitingRows: 0, running: 0, calls: 0, bytes: 0 };
  private readonly costs: RunCosts;
  private readonly runner: Runner;
  private scheduled = false;
  private delay: NodeJS.Timeout | undefined;

  constructor(settings: BatcherSettings) {
    this.settings = settings;
    this.costs = new RunCosts(settings.latencyTargetMs);
    this.runner = new Runner(settings, this.costs);
  }

  /** Throws `busy` if too much is waiting for a call with so many bytes to join it. */
  checkRoom(live: boolean, bytes = 0): void {
    const { maxQueuedCalls, maxQueueMs, concurrency } = this.settings;
    const lane = live ? this.live : this.background;
    const waiting = Math.min(lane.calls, lane.waiters.length);
    // Nobody is waiting on the line for a job's rows, so they may take their time.
    const waitMs = live ? this.costs.millisecondsFor(lane.waitingRows) / concurrency : 0;
    if (
      waiting >= maxQueuedCalls ||
      (waiting >= SHORTEST_QUEUE && waitMs > maxQueueMs) ||
      (waiting > 0 && lane.bytes + bytes > LIMITS.queuedBytes)
    ) {
      throw new TensorlaneError(
        'busy',
        `The model has ${waiting} calls waiting and takes no more. Try again shortly.`,
      );
    }
  }

  /** Refuses at once, as `busy`, when too much is waiting. */
  async submit(task: Task): Promise<NamedTensors> {
    this.checkRoom(task.live, task.bytes);
    const lane = task.live ? this.live : this.background;
    lane.calls++;
    lane.bytes += task.bytes;
    try {
      if (task.key === undefined || this.pieceOf(task, task.rows) === task.rows)
        return await this.enqueue(lane, task);
      return await this.runInPieces(lane, task);
    } finally {
      lane.calls--;
      lane.bytes -= task.bytes;
    }
  }

  /** Only a few pieces wait at a time, so that a huge call takes turns with the others. */
  private async runInPieces(lane: Lane, task: Task): Promise<NamedTensors> {
    const answers: NamedTensors[] = [];
    let pieces = 0;
    let next = 0;
    const work = async (): Promise<void> => {
      while (next < task.rows) {
        const start = next;
        next += this.pieceOf(task, task.rows - start);
        answers[pieces++] = await this.enqueue(lane, sliceTask(task, start, next)).catch((error) => {
          next = task.rows;
          throw error;
        });
      }
    };
    const outcomes = await Promise.allSettled(Array.from({ length: this.settings.concurrency }, work));
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
    return this.runner.joinPieces(task, answers);
  }

  /** How many of so many rows like the task's go into one run. */
  private pieceOf(task: Task, rows: number, limit: number = task.maxRows): number {
    if (task.isFixed) return Math.min(rows, task.maxRows);
    return rowsToRun(rows, Math.min(limit, this.runner.rowsThatFit(task)), task.buckets);
  }

  private enqueue(lane: Lane, task: Task): Promise<NamedTensors> {
    return new Promise((resolve, reject) => {
      lane.waiters.push({ task, since: performance.now(), resolve, reject });
      lane.waitingRows += task.rows;
      if (task.live && lane.waiters.length === EARLY_START_CALLS) this.dispatch();
      this.schedule();
    });
  }

  /** Waits only for the event loop to finish reading the requests that have already come. */
  private schedule(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    setImmediate(() => {
      this.scheduled = false;
      this.dispatch();
    });
  }

  /** Live calls go first, and on a CPU have all the room to themselves. Jobs get what is left. */
  private dispatch(): void {
    const { live, background } = this;
    const { concurrency, sharesRuns } = this.settings;
    const liveRoom = concurrency - (sharesRuns ? background.running : 0);
    while (live.waiters.length > 0 && live.running < liveRoom && !this.holdForCompany()) this.start(live);
    while (background.waiters.length > 0 && live.running + background.running < concurrency)
      this.start(background);
  }

  private holdForCompany(): boolean {
    const { maxDelayMs, preferredSizes = [] } = this.settings;
    if (maxDelayMs === 0) return false;
    clearTimeout(this.delay);
    const { waiters } = this.live;
    const { task: first, since } = waiters[0] as Waiter;
    const remainingMs = since + maxDelayMs - performance.now();
    const enough = Math.min(first.maxRows, this.runner.rowsThatFit(first), ...preferredSizes);
    if (first.key === undefined || remainingMs <= 0 || rowsLike(first, waiters) >= enough) return false;
    this.delay = setTimeout(() => this.dispatch(), remainingMs);
    return true;
  }

  private nextRunRows({ waiters }: Lane): number {
    const { task: first } = waiters[0] as Waiter;
    const { preferredSizes } = this.settings;
    const limit = first.live ? Math.min(first.maxRows, this.costs.rowLimit) : first.maxRows;
    if (first.buckets === undefined && preferredSizes === undefined)
      return Math.min(limit, this.runner.rowsThatFit(first));
    const rows = this.pieceOf(first, rowsLike(first, waiters), limit);
    return first.buckets === undefined ? (preferredSizes?.findLast((size) => size <= rows) ?? rows) : rows;
  }

  /** Starts the oldest task, with all that may join it. */
  private start(lane: Lane): void {
    const { task: first } = lane.waiters[0] as Waiter;
    const { key } = first;
    const maxRows = this.nextRunRows(lane);
    const now = performance.now();
    const batch: Waiter[] = [];
    let rows = 0;
    lane.waiters = lane.waiters.filter((waiter, index) => {
      const { task } = waiter;
      if (index > 0 && (key === undefined || task.key !== key || rows + task.rows > maxRows)) return true;
      lane.waitingRows -= task.rows;
      if (task.signal?.aborted) {
        waiter.reject(
          new TensorlaneError('cancelled', 'The caller stopped waiting before the model was free.'),
        );
      } else {
        this.settings.onStart(task, now - waiter.since);
        batch.push(waiter);
        rows += task.rows;
      }
      return false;
    });
    if (batch.length === 0) return;

    lane.running++;
    void this.answer(batch).then(() => {
      lane.running--;
      this.schedule();
    });
  }

  /** Settles every waiter. A batch that fails is halved until the task at fault is alone. */
  private async answer(batch: readonly Waiter[]): Promise<void> {
    try {
      const first = batch[0] as Waiter;
      if (batch.length === 1) return first.resolve(await this.runner.runAlone(first.task));

      const tasks = batch.map((waiter) => waiter.task);
      const rows = tasks.reduce((sum, task) => sum + task.rows, 0);
      const outputs = await this.runner.run(tasks, rows);
      if (!hasRows(outputs, rows)) throw new Error('Rows were lost.');
      shareLoans(outputs, batch.length);
      let start = 0;
      for (const { task, resolve } of batch) {
        resolve(mapTensors(outputs, (tensor) => sliceRows(tensor, start, start + task.rows)));
        start += task.rows;
      }
    } catch (error) {
      // No call is at fault for a model that is not there, and each half would wait to find the same.
      if (batch.length === 1 || kindOf(error) === 'unavailable') {
        for (const { reject } of batch) reject(error);
        return;
      }
      const half = batch.length >> 1;
      await this.answer(batch.slice(0, half));
      await this.answer(batch.slice(half));
    }
  }
}

/** The waiting rows that may share a run with the task. */
function rowsLike({ key }: Task, waiters: readonly Waiter[]): number {
  return waiters.reduce((sum, { task }) => sum + (task.key === key ? task.rows : 0), 0);
}
