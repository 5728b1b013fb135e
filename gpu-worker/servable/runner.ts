import { kindOf, TensorlaneError } from '../../contracts/errors.ts';
import type { TensorModel } from '../backends/backend.ts';
import { makeRoomFor } from '../platform/garbage.ts';
import { repaymentOf } from '../tensor/loans.ts';
import type { Signature } from '../tensor/signature.ts';
import {
  mapTensors,
  type NamedTensors,
  type Shape,
  sameShape,
  sliceRows,
  totalBytes,
} from '../tensor/tensor.ts';
import { bucketFor, type RowLimits } from './batch-sizes.ts';
import { joinRows, sliceInputs } from './row-layout.ts';
import type { RunCosts } from './run-costs.ts';

/** A checked call. */
export interface Task {
  readonly signature: Signature;
  readonly inputs: NamedTensors;
  readonly outputs: readonly string[];
  readonly rows: number;
  readonly bytes: number;
  /** Tasks with the same key may be joined, up to `maxRows`, and split. One with no key runs alone and whole. */
  readonly key: string | undefined;
  readonly maxRows: number;
  /** The sizes to which its runs are padded, in rising order. */
  readonly buckets?: readonly number[];
  /** Whether the graph takes `maxRows` and no other number, so that a smaller run would save nothing. */
  readonly isFixed?: boolean;
  readonly live: boolean;
  readonly signal: AbortSignal | undefined;
}

export interface RunSettings {
  readonly run: TensorModel['run'];
  /** Remembers what did not fit in memory. It is absent where `busy` means something else. */
  readonly limits?: RowLimits;
  readonly onRun: (rows: number, tasks: number, elapsedMs: number) => void;
}

/** Makes one run of the tasks that the batcher has gathered: joined, padded to a bucket, and within memory. */
export class Runner {
  private readonly settings: RunSettings;
  private readonly costs: RunCosts;

  constructor(settings: RunSettings, costs: RunCosts) {
    this.settings = settings;
    this.costs = costs;
  }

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
        repaymentOf(outputs)?.();
        outputs = await this.runPadded(like, parts, rows, undefined);
      }
    }
    const elapsedMs = performance.now() - start;
    if (like.live) this.costs.record(rows, elapsedMs);
    this.settings.onRun(rows, tasks.length, elapsedMs);
    return outputs;
  }

  private async runPadded(
    { signature, outputs: names, key, isFixed }: Task,
    parts: readonly NamedTensors[],
    rows: number,
    bucket: number | undefined,
  ): Promise<NamedTensors> {
    const size = bucket ?? rows;
    const inputs =
      parts.length === 1 && size === rows ? (parts[0] as NamedTensors) : joinRows(parts, size - rows);
    try {
      const outputs = await this.settings.run(signature, inputs, names, bucket);
      makeRoomFor(totalBytes(inputs) + totalBytes(outputs));
      return outputs;
    } catch (error) {
      if (kindOf(error) === 'busy' && key !== undefined && !isFixed)
        this.settings.limits?.noteShortage(key, size);
      throw error;
    }
  }
}

export function hasRows(outputs: NamedTensors, rows: number): boolean {
  return [...outputs.values()].every(({ shape }) => shape[0] === rows);
}

export function sliceTask(task: Task, start: number, end: number): Task {
  return { ...task, inputs: sliceInputs(task.inputs, start, end), rows: end - start };
}
