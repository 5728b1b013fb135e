/** Models that were exported for one batch size. Their calls are split and padded to it, like any run to its bucket. */
import { kindOf } from '../../contracts/errors.ts';
import { sampleInputs } from '../tensor/sample.ts';
import { isSharedInput, type Signature } from '../tensor/signature.ts';
import { mapTensors, type NamedTensors, sliceRows, totalBytes } from '../tensor/tensor.ts';
import { joinRows, sliceInputs } from './row-layout.ts';
import { type ProbeSettings, probeRows, type RowVerdict, type Run, type Trial } from './row-probe.ts';

/** The number of rows that every input declares, if there is one. */
export function fixedRowsOf(signature: Signature): number | undefined {
  const sizes = signature.inputs
    .filter((spec) => !isSharedInput(signature, spec))
    .map(({ shape }) => shape?.[0]);
  const [rows = -1] = sizes;
  return rows > 0 && sizes.every((size) => size === rows) ? rows : undefined;
}

/** Finds out whether a signature that takes just so many rows can be given any number, a few at a time. */
export async function probeFixedRows(
  signature: Signature,
  rows: number,
  trial: Trial | undefined,
  run: Run,
  settings: ProbeSettings,
): Promise<RowVerdict> {
  const no: RowVerdict = { independent: false, reason: 'its inputs have no free first dimension' };
  if (trial === undefined || [...trial.outputs.values()].some(({ shape }) => shape[0] !== rows)) return no;
  const inputs = signature.inputs.map((spec) =>
    spec.shape?.length ? { ...spec, shape: spec.shape.with(0, -1) } : spec,
  );
  const freed: Signature = { ...signature, inputs };
  // TensorFlow does not enforce a declared shape. A graph that takes others is left to answer them as it does.
  if (await accepts(run, sampleInputs(freed, rows + 1, trial.options))) return no;
  // One row to a run has no neighbours to depend on.
  if (rows === 1)
    return {
      independent: true,
      outputRowBytes: totalBytes(trial.outputs),
      sample: trial.options,
      fixedRows: 1,
    };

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
  const verdict = await probeRows(
    freed,
    { ...trial, inputs: row, outputs: await padded(row) },
    padded,
    settings,
  );
  return verdict.independent ? { ...verdict, fixedRows: rows } : verdict;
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
