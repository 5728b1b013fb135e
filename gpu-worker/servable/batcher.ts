import { kindOf, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import type { TensorModel } from '../backends/backend.ts';
import { makeRoomFor } from '../platform/garbage.ts';
import { releaseOutputs, retainOutputs } from '../tensor/output-memory.ts';
import type { Signature } from '../tensor/signature.ts';
import {
  joinRows,
  mapTensors,
  type NamedTensors,
  type Shape,
  sameShape,
  sliceInputs,
  sliceRows,
  totalBytes,
} from '../tensor/tensor.ts';
import { bucketFor, type RowLimits, RunCosts, rowsToRun } from './batch-sizes.ts';
import type { Task } from './call.ts';

/** However slow the model, this many calls may wait for it. */
const SHORTEST_QUEUE = 8;
/** A model with room starts on so many calls, and runs while the event loop reads the rest of a burst. */
const EARLY_START_CALLS = 16;

export interface BatcherSettings {
  readonly run: TensorModel['run'];
  /** Remembers what did not fit in memory. It is absent where `busy` means something else. */
  readonly limits?: RowLimits;
  readonly onRun: (rows: number, tasks: number, elapsedMs: number) => void;
  /** Inputs that a signature accepted when the model was loaded. */
  readonly knownGoodInputs: (signature: Signature) => NamedTensors;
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
  readonly waiters: Waiter[];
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
  private readonly live: Lane = { waiters: [], waitingRows: 0, running: 0, calls: 0, bytes: 0 };
  private readonly background: Lane = { waiters: [], waitingRows: 0, running: 0, calls: 0, bytes: 0 };
  private readonly costs: RunCosts;
  private readonly runner: Runner;
  private scheduled = false;
  private delay: NodeJS.Timeout | undefined;

  constructor(private readonly settings: BatcherSettings) {
    this.costs = new RunCosts(settings.latencyTargetMs);
    this.runner = new Runner(settings, this.costs);
  }

  /**
   * Throws `busy` if there is no room for another live request. So many are admitted already, and those of them that
   * have no call here, because they are being decoded or sent, count as waiting.
   */
  checkRoomForRequest(admitted: number): void {
    this.checkRoom(this.live, 0, Math.max(0, admitted - this.live.calls));
  }

  private checkRoom(lane: Lane, bytes: number, elsewhere = 0): void {
    const { maxQueuedCalls, maxQueueMs, concurrency } = this.settings;
    const waiting = Math.min(lane.calls, lane.waiters.length);
    // No caller is connected and waiting for a job's rows, so their wait has no limit.
    const waitMs = lane === this.live ? this.costs.millisecondsFor(lane.waitingRows) / concurrency : 0;
    if (
      waiting + elsewhere >= maxQueuedCalls ||
      (waiting >= SHORTEST_QUEUE && waitMs > maxQueueMs) ||
      (waiting > 0 && lane.bytes + bytes > LIMITS.queuedBytes)
    ) {
      throw new TensorlaneError(
        'busy',
        `The model has ${waiting + elsewhere} calls waiting and takes no more. Try again shortly.`,
      );
    }
  }

  /** Refuses at once, as `busy`, when too much is waiting. */
  async submit(task: Task): Promise<NamedTensors> {
    const lane = task.live ? this.live : this.background;
    this.checkRoom(lane, task.bytes);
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
    while (live.waiters.length > 0 && live.running < liveRoom && !this.waitForBatch()) this.start(live);
    while (background.waiters.length > 0 && live.running + background.running < concurrency)
      this.start(background);
  }

  private waitForBatch(): boolean {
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
    const { waiters } = lane;
    const { key } = (waiters[0] as Waiter).task;
    const maxRows = key === undefined ? 0 : this.nextRunRows(lane);
    const now = performance.now();
    const batch: Waiter[] = [];
    let rows = 0;
    let seen = 0;
    let passedOver = 0;
    // A full queue holds thousands, so the search ends as soon as the run is full.
    for (; seen === 0 || (seen < waiters.length && rows < maxRows); seen++) {
      const waiter = waiters[seen] as Waiter;
      const { task } = waiter;
      if (seen > 0 && (task.key !== key || rows + task.rows > maxRows)) {
        waiters[passedOver++] = waiter;
        continue;
      }
      lane.waitingRows -= task.rows;
      if (task.signal?.aborted) {
        waiter.reject(
          new TensorlaneError('cancelled', 'The caller stopped waiting before the model was free.'),
        );
      } else if (now > (task.startBy ?? now)) {
        // These are Triton's words.
        waiter.reject(
          new TensorlaneError('unavailable', 'Request timeout expired while it waited in the queue'),
        );
      } else {
        this.settings.onStart(task, now - waiter.since);
        batch.push(waiter);
        rows += task.rows;
      }
    }
    waiters.splice(passedOver, seen - passedOver);
    if (batch.length === 0) return;

    lane.running++;
    void this.answer(batch).then(() => {
      lane.running--;
      this.schedule();
    });
  }

  /** Settles every waiter. Unless the model is at fault, a batch that fails is halved until the task at fault is alone. */
  private async answer(batch: readonly Waiter[], modelWorks = false): Promise<void> {
    const first = batch[0] as Waiter;
    try {
      if (batch.length === 1) return first.resolve(await this.runner.runAlone(first.task));

      const tasks = batch.map((waiter) => waiter.task);
      const rows = tasks.reduce((sum, task) => sum + task.rows, 0);
      const outputs = await this.runner.run(tasks, rows);
      if (!hasRows(outputs, rows)) throw new Error('Rows were lost.');
      retainOutputs(outputs, batch.length - 1);
      let start = 0;
      for (const { task, resolve } of batch) {
        resolve(mapTensors(outputs, (tensor) => sliceRows(tensor, start, start + task.rows)));
        start += task.rows;
      }
    } catch (error) {
      // No call is at fault for a model that is not there, and each half would wait to find the same.
      const isFinal = batch.length === 1 || kindOf(error) === 'unavailable';
      const { runsUserCode } = first.task.signature;
      const mayBeBroken = !modelWorks && !runsUserCode && kindOf(error) !== 'busy';
      if (isFinal || (mayBeBroken && (await this.runner.isBroken(first.task)))) {
        for (const { reject } of batch) reject(error);
        return;
      }
      // A call that crashes or hangs the owner's code would do so again in each half that it is in.
      const runsEach = runsUserCode && kindOf(error) === 'internal';
      const half = batch.length >> 1;
      const parts = runsEach ? batch.map((waiter) => [waiter]) : [batch.slice(0, half), batch.slice(half)];
      for (const part of parts) await this.answer(part, true);
    }
  }
}

/** The waiting rows that may share a run with the task. */
function rowsLike({ key }: Task, waiters: readonly Waiter[]): number {
  return waiters.reduce((sum, { task }) => sum + (task.key === key ? task.rows : 0), 0);
}

/** Makes one run of the tasks that the batcher has gathered: joined, padded to a bucket, and within memory. */
class Runner {
  constructor(
    private readonly settings: BatcherSettings,
    private readonly costs: RunCosts,
  ) {}

  rowsThatFit({ key }: Task): number {
    return this.settings.limits?.of(key) ?? Infinity;
  }

  /**
   * Puts together the answers to the pieces of a task. Where their rows differ in shape, as when a graph pads to the
   * longest answer in its batch, only a run of the whole task gives the right one.
   */
  async joinPieces(task: Task, answers: readonly NamedTensors[]): Promise<NamedTensors> {
    const rowShapeOf = (answer: NamedTensors, name: string): Shape => answer.get(name)?.shape.slice(1) ?? [];
    const [first = new Map()] = answers;
    const agree = answers.every((answer) =>
      [...answer.keys()].every((name) => sameShape(rowShapeOf(answer, name), rowShapeOf(first, name))),
    );
    return agree ? joinRows(answers) : this.run([{ ...task, key: undefined, buckets: undefined }], task.rows);
  }

  /**
   * Whether the model now fails on inputs that it once accepted. An error's kind cannot tell, since runtimes blame
   * themselves for some inputs, and the inputs for some faults of their own.
   */
  async isBroken({ signature, outputs }: Task): Promise<boolean> {
    const { run, knownGoodInputs } = this.settings;
    try {
      releaseOutputs(await run(signature, knownGoodInputs(signature), outputs));
      return false;
    } catch (error) {
      return kindOf(error) !== 'busy';
    }
  }

  /** A backend reports that it is out of memory as `busy`. Fewer rows may fit. */
  async runAlone(task: Task): Promise<NamedTensors> {
    try {
      return await this.run([task], task.rows);
    } catch (error) {
      if (kindOf(error) !== 'busy' || task.key === undefined || task.rows === 1 || task.isFixed) throw error;
      const half = task.rows >> 1;
      const first = await this.runAlone(sliceTask(task, 0, half));
      return this.joinPieces(task, [first, await this.runAlone(sliceTask(task, half, task.rows))]);
    }
  }

  /** Runs tasks that have one key, and so many rows between them. */
  async run(tasks: readonly Task[], rows: number): Promise<NamedTensors> {
    const like = tasks[0] as Task;
    const fit = this.rowsThatFit(like);
    // These were gathered before another run showed that so many do not fit, which can take seconds to find.
    if (rows > fit) throw new TensorlaneError('busy', `The model has no memory for ${rows} rows.`);
    const parts = tasks.map((task) => task.inputs);
    const bucket = bucketFor(rows, like.buckets, fit);

    const start = performance.now();
    let outputs = await this.runPadded(like, parts, rows, bucket);
    if (bucket !== undefined && bucket > rows) {
      if (hasRows(outputs, bucket)) outputs = mapTensors(outputs, (tensor) => sliceRows(tensor, 0, rows));
      else {
        // These inputs made an output of some other length, from which the padding cannot be cut.
        releaseOutputs(outputs);
        outputs = await this.runPadded(like, parts, rows, undefined);
      }
    }
    const elapsedMs = performance.now() - start;
    if (like.live) this.costs.record(rows, elapsedMs);
    this.settings.onRun(rows, tasks.length, elapsedMs);
    return outputs;
  }

  private async runPadded(
    { signature, outputs: names, key, isFixed, details }: Task,
    parts: readonly NamedTensors[],
    rows: number,
    bucket: number | undefined,
  ): Promise<NamedTensors> {
    const size = bucket ?? rows;
    const inputs =
      parts.length === 1 && size === rows ? (parts[0] as NamedTensors) : joinRows(parts, size - rows);
    try {
      const outputs = await this.settings.run(signature, inputs, names, bucket, details);
      makeRoomFor(totalBytes(inputs) + totalBytes(outputs));
      return outputs;
    } catch (error) {
      if (kindOf(error) === 'busy' && key !== undefined && !isFixed)
        this.settings.limits?.noteShortage(key, size);
      throw error;
    }
  }
}

function hasRows(outputs: NamedTensors, rows: number): boolean {
  return [...outputs.values()].every(({ shape }) => shape[0] === rows);
}

function sliceTask(task: Task, start: number, end: number): Task {
  return { ...task, inputs: sliceInputs(task.inputs, start, end), rows: end - start };
}
