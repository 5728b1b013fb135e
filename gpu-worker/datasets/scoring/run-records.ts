import { setTimeout as sleep } from 'node:timers/promises';
import { kindOf, messageOf } from '../../../contracts/errors.ts';
import { type ModelInterface, rowLayout } from '../../servable/call.ts';
import { isGenerator } from '../../servable/prompts.ts';
import type { Servable } from '../../servable/servable.ts';
import { runWithBareValues, withNeededAxes } from '../../tensor/bare-values.ts';
import { withoutFilling } from '../../tensor/ragged.ts';
import type { Signature } from '../../tensor/signature.ts';
import { concatRows, mapTensors, type NamedTensors, sliceRows, type Tensor } from '../../tensor/tensor.ts';
import {
  type BatchRequest,
  type BatchResponse,
  fail,
  type InputRecord,
  isBadData,
  type Prediction,
  type TargetModel,
  wantedOutputs,
} from '../records.ts';

/** As much of a servable as scoring needs. All but its two methods is plain data, so another thread can have a copy. */
export interface ScoringModel extends ModelInterface, Pick<Servable, 'infer'> {
  answerLine(request: BatchRequest, signal?: AbortSignal): Promise<BatchResponse>;
}

export interface Scoring extends TargetModel {
  readonly servable: ScoringModel;
  readonly signal?: AbortSignal;
}

export type ReadyRecord = InputRecord & { readonly inputs: NamedTensors };
export type Predictions = Map<InputRecord, Prediction>;

const BUSY_WAITS_MS = [20, 100, 500, 2000, 5000];

/** Runs records in as few calls as their shapes allow. Each ends with a prediction or a failure of its own. */
export async function runRecords(records: readonly InputRecord[], scoring: Scoring): Promise<Predictions> {
  const predictions: Predictions = new Map();
  const groups = groupRecords(records, scoring);
  if (groups.some(([first]) => (first?.signature ?? scoring.signature).statefulOp !== undefined)) {
    for (const group of groups) await runGroup(group, scoring, predictions);
  } else {
    await Promise.all(groups.map((group) => runGroup(group, scoring, predictions)));
  }
  return predictions;
}

/** Groups the records that can share a call. Where rows are not independent, none can. */
export function groupRecords(records: readonly InputRecord[], model: TargetModel): ReadyRecord[][] {
  const groups = new Map<unknown, ReadyRecord[]>();
  let latest: { given?: NamedTensors; inputs?: NamedTensors; key?: string } = {};
  for (const record of records) {
    const { inputs: given, row, outputs, signature = model.signature } = record;
    if (record.failure !== undefined || given === undefined) continue;
    if (given !== latest.given) {
      const inputs = withNeededAxes(signature, given);
      latest = { given, inputs, key: keyOf(inputs, signature, model) };
    }
    record.inputs = latest.inputs;
    const key = row === undefined || latest.key === undefined ? record : latest.key + (outputs ?? '');
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(record as ReadyRecord);
  }
  return [...groups.values()];
}

/** Records with equal keys can share a call. One with no key runs alone. */
function keyOf(inputs: NamedTensors, signature: Signature, { servable }: TargetModel): string | undefined {
  const isComplete =
    inputs.size === signature.inputs.length &&
    signature.inputs.every(({ name, dtype }) => inputs.get(name)?.dtype === dtype);
  const layout =
    isComplete && servable.batched.has(signature.name) ? rowLayout(signature, inputs) : undefined;
  return layout && `${layout.key} ${signature.name}`;
}

/** The records' rows as one tensor for each input, with no copy where they lie side by side already. */
export function joinInputs(group: readonly ReadyRecord[], signature: Signature): NamedTensors {
  const first = group[0] as ReadyRecord;
  if (first.row === undefined) return first.inputs;
  const runs: { inputs: NamedTensors; start: number; end: number }[] = [];
  for (const { inputs, row = 0 } of group) {
    const run = runs.at(-1);
    if (run?.inputs === inputs && run.end === row) run.end++;
    else runs.push({ inputs, start: row, end: row + 1 });
  }
  const isDefault = (tensor: Tensor): boolean =>
    signature.inputs.some((spec) => spec.defaultValue === tensor);
  return mapTensors(first.inputs, (tensor, name) =>
    tensor.shape.length === 0 || (group.length === 1 && isDefault(tensor))
      ? tensor
      : concatRows(runs.map(({ inputs, start, end }) => sliceRows(inputs.get(name) as Tensor, start, end))),
  );
}

/**
 * Runs a group as one call. If the model refuses the data, the group is halved until the records at fault stand alone.
 * The batcher cannot do that for us, since it fails a call as a whole. Any other error is the model's
 * own, and ends the shard after that one run.
 */
async function runGroup(group: ReadyRecord[], scoring: Scoring, predictions: Predictions): Promise<void> {
  const first = group[0] as ReadyRecord;
  try {
    const truncated = new Set<number>();
    const outputs = await infer(group, scoring, truncated);
    if (group.length === 1) {
      predictions.set(first, { outputs: asOneRow(outputs, first), row: 0, truncated: truncated.size > 0 });
      return;
    }
    if ([...outputs.values()].every(({ shape }) => shape[0] === group.length)) {
      for (const [row, record] of group.entries())
        predictions.set(record, { ...withoutFilling(outputs, row), truncated: truncated.has(row) });
      return;
    }
  } catch (error) {
    if (kindOf(error) === 'internal' && (scoring.signature.runsUserCode || isGenerator(scoring.signature))) {
      // The owner's code, or an engine, may fail in any way on one odd record. Halving would meet a crash once for each half.
      if (group.length === 1) first.failure = { message: messageOf(error) };
      else for (const record of group) await runGroup([record], scoring, predictions);
      return;
    }
    if (group.length === 1) return fail(first, error);
    if (!isBadData(error)) throw error;
  }
  const half = Math.ceil(group.length / 2);
  await runGroup(group.slice(0, half), scoring, predictions);
  await runGroup(group.slice(half), scoring, predictions);
}

/** An output with no axis of records, such as a constant or a count, belongs whole to the one record that was run. */
function asOneRow(outputs: NamedTensors, { row }: InputRecord): NamedTensors {
  return mapTensors(outputs, (tensor) =>
    row !== undefined && tensor.shape[0] === 1
      ? tensor
      : { ...tensor, shape: [1, ...tensor.shape], rowShapes: undefined },
  );
}

/** Calls the model, and waits for it while it is busy. Adds to `truncated` the rows whose text was cut. */
async function infer(group: ReadyRecord[], scoring: Scoring, truncated: Set<number>): Promise<NamedTensors> {
  const { servable, signal } = scoring;
  const { row, signature = scoring.signature, outputs: named } = group[0] as ReadyRecord;
  const outputs = named ?? wantedOutputs(signature, servable.config).map(({ name }) => name);
  const isStateful = signature.statefulOp !== undefined;
  const onTruncated = (rows: readonly number[]): void => {
    for (const cut of rows) truncated.add(cut);
  };

  function run(inputs: NamedTensors): Promise<NamedTensors> {
    const call = { signature, inputs, outputs, onTruncated, priority: 'background', signal } as const;
    return whileBusy(() => servable.infer(call), signal, isStateful ? [] : BUSY_WAITS_MS);
  }

  const inputs = joinInputs(group, signature);
  const takesScalars = signature.inputs.every(({ shape }) => shape?.length === 0);
  if (!takesScalars || row === undefined) return runWithBareValues(signature, inputs, run);

  // A declared scalar may be a true one, or an old export's way to say that the shape is unknown. Rows are tried first.
  const scalars = mapTensors(inputs, (tensor) =>
    tensor.shape.length === 1 && tensor.data.length === 1 ? { ...tensor, shape: [] } : tensor,
  );
  if (isStateful) return run(scalars);
  return run(inputs).catch((error: unknown) => (isBadData(error) ? run(scalars) : Promise.reject(error)));
}

/** Makes a call, and makes it again after each of `waitsMs` while the model is busy. */
export async function whileBusy<T>(
  call: () => Promise<T>,
  signal: AbortSignal | undefined,
  waitsMs: readonly number[] = BUSY_WAITS_MS,
): Promise<T> {
  for (let attempt = 0; ; attempt++) {
    signal?.throwIfAborted();
    try {
      return await call();
    } catch (error) {
      signal?.throwIfAborted();
      const wait = waitsMs[attempt];
      if (kindOf(error) !== 'busy' || wait === undefined) throw error;
      await sleep(wait);
    }
  }
}
