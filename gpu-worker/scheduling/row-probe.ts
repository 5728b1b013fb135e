import { kindOf, messageOf, quote } from '../../contracts/errors.ts';
import { isFloat } from '../tensor/dtype.ts';
import { numbersOf } from '../tensor/half.ts';
import { repaymentOf } from '../tensor/loans.ts';
import { packTensors } from '../tensor/pack.ts';
import { type SampleOptions, sampleInputs } from '../tensor/sample.ts';
import { isSharedInput, type Signature } from '../tensor/signature.ts';
import {
  concatRows,
  mapTensors,
  type NamedTensors,
  sameShape,
  sameValues,
  sliceRows,
  type Tensor,
  totalBytes,
} from '../tensor/tensor.ts';

export type Run = (inputs: NamedTensors) => Promise<NamedTensors>;

/** A made-up call that the graph accepted. */
export interface Trial {
  readonly options: SampleOptions;
  readonly inputs: NamedTensors;
  readonly outputs: NamedTensors;
}

export type RowVerdict =
  | { readonly independent: true; readonly outputRowBytes: number }
  | { readonly independent: false; readonly reason: string };

/** The most telling samples come first, and the most widely accepted last. */
const SAMPLES: readonly SampleOptions[] = [
  { greatestInteger: 9 },
  { greatestInteger: 1, strings: 'digits' },
  { greatestInteger: 1, freeSize: 64 },
  { greatestInteger: 0, freeSize: 1 },
];

// Kernels round differently at another batch size, and hardly at all at the same one.
const TOLERANCE_ALONE = 5e-3;
const TOLERANCE_AMONG_OTHERS = 1e-5;

/** Runs one made-up row. Returns nothing if the graph refuses every sample, and throws if the model is at fault. */
export async function runTrial(signature: Signature, run: Run): Promise<Trial | undefined> {
  for (const options of SAMPLES) {
    const inputs = sampleInputs(signature, 1, options);
    try {
      return { options, inputs, outputs: await run(inputs) };
    } catch (error) {
      if (kindOf(error) !== 'invalid' && kindOf(error) !== 'unsupported') throw error;
    }
  }
  return undefined;
}

/**
 * Finds out whether a row's answer can depend on its neighbours. The trial's row is run again between two
 * ordinary rows, and then between two very different ones. All three answers must agree.
 */
export async function probeRows(
  signature: Signature,
  trial: Trial | undefined,
  run: Run,
): Promise<RowVerdict> {
  const dependent = (reason: string): RowVerdict => ({ independent: false, reason });
  const rowInputs = signature.inputs.filter((spec) => !isSharedInput(signature, spec));
  if (rowInputs.length === 0 || rowInputs.some(({ shape }) => shape !== undefined && shape[0] !== -1)) {
    return dependent('its inputs have no free first dimension');
  }
  if (trial === undefined) return dependent('it refuses made-up inputs, so its rows could not be checked');

  /** For each output that has a row for each row of input, a copy of the middle one. */
  const between = async (before: SampleOptions, after: SampleOptions): Promise<NamedTensors> => {
    const [first, last] = [before, after].map((options) =>
      sampleInputs(signature, 1, { ...trial.options, ...options }),
    );
    const outputs = await run(
      mapTensors(trial.inputs, (row, name) =>
        row.shape.length === 0
          ? row
          : concatRows([first?.get(name) as Tensor, row, last?.get(name) as Tensor]),
      ),
    );
    const rowed = new Map([...outputs].filter(([, { shape }]) => shape[0] === 3));
    const middles = packTensors(mapTensors(rowed, (tensor) => sliceRows(tensor, 1, 2))).tensors;
    repaymentOf(outputs)?.();
    return middles;
  };
  let calm: NamedTensors;
  let wild: NamedTensors;
  try {
    calm = await between({ seed: 1 }, { seed: 2 });
    // Some graphs check their inputs' range.
    wild = await between({ seed: 3, floatRange: [0, 1000] }, { seed: 4, floatRange: [-100, 10] }).catch(() =>
      between({ seed: 3 }, { seed: 4 }),
    );
  } catch (error) {
    return dependent(`it takes one row but not three (${messageOf(error).slice(0, 200)})`);
  }

  for (const [name, alone] of trial.outputs) {
    const [amongCalm, amongWild] = [calm.get(name), wild.get(name)];
    if (alone.shape[0] !== 1 || amongCalm === undefined || amongWild === undefined) {
      return dependent(`output ${quote(name)} does not have one row for each row of input`);
    }
    if (!agree(alone, amongCalm, TOLERANCE_ALONE) || !agree(amongCalm, amongWild, TOLERANCE_AMONG_OTHERS)) {
      return dependent(`a row of output ${quote(name)} changes with the rows beside it`);
    }
  }
  return { independent: true, outputRowBytes: totalBytes(trial.outputs) };
}

/** Floats may differ by this share of the largest of them. */
function agree(a: Tensor, b: Tensor, tolerance: number): boolean {
  if (!sameShape(a.shape, b.shape)) return false;
  if (sameValues(a, b)) return true;
  if (a.dtype === 'string' || b.dtype === 'string' || !isFloat(a.dtype)) return false;
  const left = numbersOf(a) as Float32Array;
  const right = numbersOf(b);
  const largest = left.reduce(
    (most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most),
    0,
  );
  return left.every((value, index) => {
    const other = right[index] as number;
    return Object.is(value, other) || Math.abs(value - other) <= tolerance * largest;
  });
}
