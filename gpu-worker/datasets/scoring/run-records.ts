import { setTimeout as sleep } from 'node:timers/promises';
import { kindOf } from '../../../contracts/errors.ts';
import { rowLayout } from '../../servable/row-layout.ts';
import type { InferenceCall } from '../../servable/servable.ts';
import { runWithBareValues, withNeededAxes } from '../../tensor/bare-values.ts';
import { withoutFilling } from '../../tensor/ragged.ts';
import type { Signature } from '../../tensor/signature.ts';
import { concatRows, mapTensors, type NamedTensors, sliceRows, type Tensor } from '../../tensor/tensor.ts';
import { fail, type InputRecord, isBadData } from '../records.ts';
import { wantedOutputs } from '../writers/output-layout.ts';
import type { Prediction } from '../writers/result-writer.ts';
import type { ScoringModel } from './scoring-model.ts';

export interface Runner {
  readonly servable: ScoringModel;
  readonly signature: Signature;
  readonly signal?: AbortSignal;
}

export type ReadyRecord = InputRecord & { readonly inputs: NamedTensors };
export type Predictions = Map<InputRecord, Prediction>;

const BUSY_WAITS_MS = [20, 100, 500, 2000, 5000];

/** Runs records in as few calls as their shapes allow. Each ends with a prediction or a failure of its own. */
export async function runRecords(records: readonly InputRecord[], runner: Runner): Promise<Predictions> {
  const predictions: Predictions = new Map();
  const groups = groupRecords(records, runner);
  if (groups.some(([first]) => (first?.signature ?? runner.signature).statefulOp !== undefined)) {
    for (const group of groups) await runGroup(group, runner, predictions);
  } else {
    await Promise.all(groups.map((group) => runGroup(group, runner, predictions)));
  }
  return predictions;
}

/** The records that can share a call. Where rows are not independent, none can. */
export function groupRecords(
  records: readonly InputRecord[],
  { servable, signature: usual }: Runner,
): ReadyRecord[][] {
  const groups = new Map<unknown, ReadyRecord[]>();
  let latest: { given?: NamedTensors; inputs?: NamedTensors; key?: string } = {};
  for (const record of records) {
    const { inputs: given, row, outputs, signature = usual } = record;
    if (record.failure !== undefined || given === undefined) continue;
    if (given !== latest.given) {
      const inputs = withNeededAxes(signature, given);
      latest = { given, inputs, key: keyOf(inputs, signature, servable) };
    }
    record.inputs = latest.inputs;
    const key = row === undefined || latest.key === undefined ? record : latest.key + (outputs ?? '');
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(record as ReadyRecord);
  }
  return [...groups.values()];
}

function keyOf(
  inputs: NamedTensors,
  signature: Signature,
  { batched }: Runner['servable'],
): string | undefined {
  const isComplete =
    inputs.size === signature.inputs.length &&
    signature.inputs.every(({ name, dtype }) => inputs.get(name)?.dtype === dtype);
  const layout = isComplete && batched.has(signature.name) ? rowLayout(signature, inputs) : undefined;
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

/** A group that the graph refuses is halved until the records at fault stand alone. */
async function runGroup(
  group: readonly ReadyRecord[],
  runner: Runner,
  predictions: Predictions,
): Promise<void> {
  const first = group[0] as ReadyRecord;
  try {
    const truncated = new Set<number>();
    const outputs = await infer(group, runner, (rows) => {
      for (const row of rows) truncated.add(row);
    });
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
    if (group.length === 1) return fail(first, error);
    if (!isBadData(error)) throw error;
  }
  const half = Math.ceil(group.length / 2);
  await runGroup(group.slice(0, half), runner, predictions);
  await runGroup(group.slice(half), runner, predictions);
}

/** An output with no axis of records, such as a constant or a count, belongs whole to the one record run. */
function asOneRow(outputs: NamedTensors, { row }: InputRecord): NamedTensors {
  return mapTensors(outputs, (tensor) =>
    row !== undefined && tensor.shape[0] === 1
      ? tensor
      : { ...tensor, shape: [1, ...tensor.shape], rowShapes: undefined },
  );
}

async function infer(
  group: readonly ReadyRecord[],
  runner: Runner,
  onTruncated: InferenceCall['onTruncated'],
): Promise<NamedTensors> {
  const first = group[0] as ReadyRecord;
  const signature = first.signature ?? runner.signature;
  const outputs = first.outputs ?? wantedOutputs(signature, runner.servable.config).map(({ name }) => name);
  const inputs = joinInputs(group, signature);
  const run = (given: NamedTensors): Promise<NamedTensors> =>
    inferPatiently({ signature, inputs: given, outputs, onTruncated }, runner);
  const takesScalars = signature.inputs.every(({ shape }) => shape?.length === 0);
  if (!takesScalars || first.row === undefined) return runWithBareValues(signature, inputs, run);

  // Some graphs mean their declared scalars, and old exports declare so what they do not know.
  const scalars = mapTensors(inputs, (tensor) =>
    tensor.shape.length === 1 && tensor.data.length === 1 ? { ...tensor, shape: [] } : tensor,
  );
  if (signature.statefulOp !== undefined) return run(scalars);
  return run(inputs).catch((error: unknown) => (isBadData(error) ? run(scalars) : Promise.reject(error)));
}

async function inferPatiently(call: InferenceCall, { servable, signal }: Runner): Promise<NamedTensors> {
  for (let attempt = 0; ; attempt++) {
    signal?.throwIfAborted();
    try {
      return await servable.infer({
        ...call,
        priority: 'background',
        signal,
      });
    } catch (error) {
      signal?.throwIfAborted();
      const wait = BUSY_WAITS_MS[attempt];
      if (kindOf(error) !== 'busy' || wait === undefined || call.signature.statefulOp !== undefined)
        throw error;
      await sleep(wait);
    }
  }
}
