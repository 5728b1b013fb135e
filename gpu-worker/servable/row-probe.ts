/** Finds out, by running made-up inputs at load, whether a model's calls may be joined without changing any answer. */
import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { isOnGpu, type TensorModel } from '../backends/backend.ts';
import type { ServingConfig } from '../config/model-config.ts';
import type { Logger } from '../platform/log.ts';
import { type DType, isFloat, isHalf } from '../tensor/dtype.ts';
import { releaseOutputs } from '../tensor/output-memory.ts';
import { packTensors } from '../tensor/pack.ts';
import { type SampleOptions, sampleInputs } from '../tensor/sample.ts';
import { isSharedInput, type Signature } from '../tensor/signature.ts';
import {
  concatRows,
  distance,
  joinRows,
  mapTensors,
  type NamedTensors,
  sliceInputs,
  sliceRows,
  type Tensor,
  totalBytes,
} from '../tensor/tensor.ts';
import { type BatchedSignature, defaultSignature } from './call.ts';
import { probeUserCode } from './example.ts';

const OVERRULE =
  "That leaves a GPU mostly idle. If it is only the GPU's rounding, set batching.independent_rows: true in model.yaml.";

type Run = (inputs: NamedTensors) => Promise<NamedTensors>;

/** A made-up call that the graph accepted. */
interface Trial {
  readonly options: SampleOptions;
  readonly inputs: NamedTensors;
  readonly outputs: NamedTensors;
}

interface Dependent {
  readonly reason: string;
  /** Whether only values spoke against independence, so that the owner may know better. */
  readonly byValues?: boolean;
}

type RowVerdict = BatchedSignature | Dependent;

const NO_FREE_ROWS: Dependent = { reason: 'its inputs have no free first dimension' };

/** The most telling samples come first, and the most widely accepted last. */
const SAMPLES: readonly SampleOptions[] = [
  { greatestInteger: 9 },
  { greatestInteger: 1, strings: 'digits' },
  { greatestInteger: 1, freeSize: 64 },
  { greatestInteger: 0, freeSize: 1 },
];

/** One step of each half-precision type, as a share of the value. */
const HALF_STEPS = { float16: 2 ** -10, bfloat16: 2 ** -7 } as const;
/** Two runs of the same rows show only a sample of a GPU's noise. */
const NOISE_MARGIN = 4;
/** More noise than this could hide a row's dependence on another. */
const MAX_NOISE = 0.01;

interface Probe {
  readonly signature: Signature;
  readonly trial: Trial | undefined;
  readonly run: Run;
  readonly onGpu: boolean;
  /** Whether two runs may be made at once. */
  readonly overlaps: boolean;
  /** Takes the owner's word for the values, and checks only that each output has a row for each row of input. */
  readonly trusted: boolean;
}

/** Runs each signature once, which shows that the model works, and decides which may be batched. */
export async function probeModel(
  title: string,
  model: TensorModel,
  config: ServingConfig,
  log: Logger,
): Promise<ReadonlyMap<string, BatchedSignature>> {
  const all = [...model.signatures.values()];
  const signatures = all.filter(({ unsupported }) => unsupported === undefined);
  if (signatures.length === 0 && all[0] !== undefined) {
    const { name, unsupported } = all[0];
    throw new TensorlaneError('unsupported', `Signature ${quote(name)} cannot be called: ${unsupported}`);
  }
  const usual = defaultSignature({ signatures: model.signatures, config });
  // A signature may need state that another sets up.
  const hasState = signatures.some((signature) => signature.statefulOp !== undefined);
  const batched = new Map<string, BatchedSignature>();
  let failures = 0;

  for (const signature of signatures) {
    const subject = `${title}: signature ${quote(signature.name)}`;
    try {
      const verdict = await probeSignature(model, signature, config);
      if (verdict === undefined) continue;
      if (!('reason' in verdict)) batched.set(signature.name, verdict);
      else if (verdict.byValues && isOnGpu(model))
        log.warn(`${subject} runs unbatched, because ${verdict.reason}. ${OVERRULE}`);
      else log.info(`${subject} runs unbatched, because ${verdict.reason}`);
    } catch (cause) {
      const problem = `failed a trial run: ${messageOf(cause)}`;
      failures++;
      // Where the model is put, and with how much memory, is then decided again.
      const ofGpu = isOnGpu(model) && ['device', 'busy'].includes(kindOf(cause));
      if (ofGpu || (!hasState && (signature === usual || failures === signatures.length))) {
        const kind = ofGpu ? kindOf(cause) : 'precondition';
        throw new TensorlaneError(kind, `Signature ${quote(signature.name)} ${problem}`, { cause });
      }
      log.warn(`${subject} ${problem}`);
    }
  }
  return batched;
}

/** Returns nothing where batching is turned off. */
async function probeSignature(
  model: TensorModel,
  signature: Signature,
  config: ServingConfig,
): Promise<RowVerdict | undefined> {
  if (signature.statefulOp !== undefined) return { reason: `it changes state (${signature.statefulOp})` };
  const run = runnerOf(model, signature);
  const onGpu = isOnGpu(model);
  const { batching } = config;
  // A backend that serves a task has run its own samples, and keeps each row's answer apart from its neighbours'.
  if (signature.task !== undefined)
    return batching?.enabled === false ? undefined : { outputRowBytes: 0, sample: {} };
  if (signature.runsUserCode) {
    // A Triton model in Python gathers its own lists of requests, so it lacks nothing if their rows stay apart.
    const staysApart = signature.takesDetails && !config.example && !batching?.independentRows;
    if (batching?.enabled === false || staysApart) return undefined;
    const reason = batching?.independentRows ? undefined : await probeUserCode(signature, config, run, onGpu);
    return reason === undefined ? { outputRowBytes: 0, sample: {} } : { reason };
  }
  const trial = await runTrial(signature, run, onGpu);
  const fixedRows = fixedRowsOf(signature);
  // A Triton config has no other way to describe a fixed size, and a call of that size still runs alone.
  if (batching?.enabled === false && fixedRows === undefined) return undefined;

  // An op that may mix rows is only a suspicion, so the model's owner may overrule it. The probe's runs are proof.
  const trusted = batching?.independentRows === true;
  if (signature.rowMixingOp !== undefined && batching?.enabled !== true && !trusted && fixedRows !== 1) {
    return { reason: `it mixes rows (${signature.rowMixingOp})` };
  }
  // A GPU's memory is budgeted later, and its runs take turns anyway.
  const overlaps = !onGpu && (batching?.concurrency ?? model.concurrency) > 1;
  const probe = { signature, trial, run, onGpu, overlaps, trusted };
  return fixedRows === undefined ? probeRows(probe) : probeFixedRows(probe, fixedRows);
}

/** Runs a signature for all its outputs, with no batcher in between. */
export function runnerOf(model: TensorModel, signature: Signature): Run {
  const outputs = signature.outputs.map(({ name }) => name);
  return (inputs) => model.run(signature, inputs, outputs);
}

/** Runs one made-up row. Returns nothing if the graph refuses every sample, and throws if the model is at fault. */
export async function runTrial(signature: Signature, run: Run, onGpu: boolean): Promise<Trial | undefined> {
  const faults: unknown[] = [];
  // A GPU does not refuse an index past the end of a table, and some tables have two rows.
  for (const options of onGpu ? SAMPLES.map(withSmallIntegers) : SAMPLES) {
    const inputs = sampleInputs(signature, 1, options);
    try {
      return { options, inputs, outputs: await run(inputs) };
    } catch (error) {
      if (kindOf(error) === 'internal') faults.push(error);
      else if (kindOf(error) !== 'invalid' && kindOf(error) !== 'unsupported') throw faults[0] ?? error;
    }
  }
  // Some kernels report a bad input as their own fault. One that is the model's is the same whatever the input.
  if (faults.length === SAMPLES.length && new Set(faults.map(messageOf)).size === 1) throw faults[0];
  return undefined;
}

function withSmallIntegers(options: SampleOptions): SampleOptions {
  return { ...options, greatestInteger: Math.min(1, options.greatestInteger ?? 1) };
}

/**
 * Finds out whether a row's answer can depend on its neighbours. The trial's row is run again between two
 * ordinary rows, and then between two very different ones. All three answers must agree.
 */
async function probeRows({ signature, trial, run, onGpu, overlaps, trusted }: Probe): Promise<RowVerdict> {
  const rowInputs = signature.inputs.filter((spec) => !isSharedInput(signature, spec));
  if (rowInputs.length === 0 || rowInputs.some(({ shape }) => shape !== undefined && shape[0] !== -1))
    return NO_FREE_ROWS;
  if (trial === undefined) return { reason: 'it refuses made-up inputs, so its rows could not be checked' };

  /** For each output that has a row for each row of input, a copy of the middle one. */
  const between = async (before: SampleOptions, after: SampleOptions): Promise<NamedTensors> => {
    const first = sampleInputs(signature, 1, { ...trial.options, ...before });
    const last = sampleInputs(signature, 1, { ...trial.options, ...after });
    const surround = (row: Tensor, name: string): Tensor =>
      row.shape.length === 0 ? row : concatRows([first.get(name), row, last.get(name)] as Tensor[]);
    const outputs = await run(mapTensors(trial.inputs, surround));
    const rowed = new Map([...outputs].filter(([, { shape }]) => shape[0] === 3));
    const middles = packTensors(mapTensors(rowed, (tensor) => sliceRows(tensor, 1, 2))).tensors;
    releaseOutputs(outputs);
    return middles;
  };
  const amongOrdinary = (): Promise<NamedTensors> => between({ seed: 1 }, { seed: 2 });
  // Some graphs check their inputs' range.
  const amongExtremes = (): Promise<NamedTensors> =>
    between({ seed: 3, floatRange: [0, 1000] }, { seed: 4, floatRange: [-100, 10] }).catch(
      (error: unknown) =>
        kindOf(error) === 'device' ? Promise.reject(error) : between({ seed: 3 }, { seed: 4 }),
    );
  const beside = overlaps ? amongExtremes() : undefined;
  // The model may be closed once this returns, so that run is awaited even if the other fails.
  const besideEnded = beside?.catch(() => {});
  let calm: NamedTensors;
  let calmAgain: NamedTensors;
  let wild: NamedTensors;
  try {
    calm = await amongOrdinary();
    // Some of a GPU's kernels add in whatever order their threads finish.
    calmAgain = onGpu ? await amongOrdinary() : calm;
    wild = await (beside ?? amongExtremes());
  } catch (error) {
    await besideEnded;
    if (kindOf(error) === 'device') throw error;
    return { reason: `it takes one row but not three (${messageOf(error).slice(0, 200)})` };
  }

  for (const [name, alone] of trial.outputs) {
    const [amongCalm, amongWild] = [calm.get(name), wild.get(name)];
    if (alone.shape[0] !== 1 || amongCalm === undefined || amongWild === undefined) {
      return { reason: `output ${quote(name)} does not have one row for each row of input` };
    }
    if (trusted) continue;
    const noise = distance(amongCalm, calmAgain.get(name) ?? alone);
    if (noise > MAX_NOISE)
      return { reason: `output ${quote(name)} changes from one run to the next`, byValues: true };
    const { atAnotherSize, amongOthers } = tolerances(alone.dtype, onGpu, noise);
    if (distance(alone, amongCalm) > atAnotherSize || distance(amongCalm, amongWild) > amongOthers)
      return { reason: `a row of output ${quote(name)} changes with the rows beside it`, byValues: true };
  }
  return { outputRowBytes: totalBytes(trial.outputs), sample: trial.options };
}

/**
 * How far a row's answer may move. Kernels round differently at another batch size, and hardly at all at the same one.
 * A GPU may also compute float32 outputs in TF32 or float16, which turns near ties among ids the other way.
 */
function tolerances(
  dtype: DType,
  onGpu: boolean,
  noise: number,
): Record<'atAnotherSize' | 'amongOthers', number> {
  const step = isHalf(dtype) ? HALF_STEPS[dtype] : 0;
  const [rounding, ties] = onGpu ? [0.02, 0.05] : [0.005, 0];
  const amongOthers = Math.max(isFloat(dtype) ? 1e-5 : 0, onGpu ? 2 * step : 0, NOISE_MARGIN * noise);
  return { amongOthers, atAnotherSize: Math.max(isFloat(dtype) ? rounding : ties, 8 * step, amongOthers) };
}

/** The number of rows that every input declares, if there is one. Calls are split and padded to it. */
function fixedRowsOf(signature: Signature): number | undefined {
  const sizes = signature.inputs
    .filter((spec) => !isSharedInput(signature, spec))
    .map(({ shape }) => shape?.[0]);
  const [rows = -1] = sizes;
  return rows > 0 && sizes.every((size) => size === rows) ? rows : undefined;
}

/** Finds out whether a signature that takes just so many rows can be given any number, a few at a time. */
async function probeFixedRows(probe: Probe, rows: number): Promise<RowVerdict> {
  const { signature, trial, run } = probe;
  if (trial === undefined || [...trial.outputs.values()].some(({ shape }) => shape[0] !== rows))
    return NO_FREE_ROWS;
  const inputs = signature.inputs.map((spec) =>
    spec.shape?.length ? { ...spec, shape: spec.shape.with(0, -1) } : spec,
  );
  const freed: Signature = { ...signature, inputs };
  // TensorFlow does not enforce a declared shape. A graph that takes others is left to answer them as it does.
  if (await accepts(run, sampleInputs(freed, rows + 1, trial.options))) return NO_FREE_ROWS;
  // One row to a run has no neighbours to depend on.
  if (rows === 1) return { outputRowBytes: totalBytes(trial.outputs), sample: trial.options, fixedRows: 1 };

  /** The probe's first rows fill a run, and so its middle one changes both its place and its neighbours. */
  const padded: Run = async (given) => {
    const count = [...given.values()].find(({ shape }) => shape.length > 0)?.shape[0] as number;
    const answers: NamedTensors[] = [];
    for (let start = 0; start < count; start += rows) {
      const real = Math.min(rows, count - start);
      const outputs = await run(joinRows([sliceInputs(given, start, start + real)], rows - real));
      answers.push(mapTensors(outputs, (tensor) => sliceRows(tensor, 0, real)));
    }
    return joinRows(answers);
  };
  const row = sampleInputs(freed, 1, trial.options);
  const oneRow = { ...trial, inputs: row, outputs: await padded(row) };
  const verdict = await probeRows({ ...probe, signature: freed, trial: oneRow, run: padded });
  return 'reason' in verdict ? verdict : { ...verdict, fixedRows: rows };
}

async function accepts(run: Run, inputs: NamedTensors): Promise<boolean> {
  try {
    await run(inputs);
    return true;
  } catch (error) {
    if (kindOf(error) === 'device') throw error;
    return false;
  }
}
