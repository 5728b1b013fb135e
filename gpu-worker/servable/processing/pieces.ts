import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { rowOf, stackRows } from '../../tensor/ragged.ts';
import { formatSpecs } from '../../tensor/signature.ts';
import {
  concatRows,
  formatShape,
  mapTensors,
  type NamedTensors,
  sameShape,
  sliceRows,
  type Tensor,
} from '../../tensor/tensor.ts';
import type { InputStep, Piece, PieceLimits } from './step.ts';

/** Enough to prepare one piece while others run, and few enough to bound memory. */
const PIECES_IN_FLIGHT = 3;

/** Makes one row of an output from its rows for the windows of one text. */
export type JoinWindows = (output: string, windows: readonly Tensor[]) => Tensor;

interface Answer {
  readonly rows: readonly number[];
  readonly outputs: NamedTensors;
}

/**
 * Has `step` prepare a call, runs each piece with its rows of the inputs that need no preparing, and puts the rows of
 * the answers in the caller's order. Those of texts and JSON may be ragged.
 */
export async function runInPieces(
  inputs: NamedTensors,
  step: InputStep,
  limits: PieceLimits,
  run: (piece: Piece) => Promise<NamedTensors>,
  joinWindows: JoinWindows,
): Promise<NamedTensors> {
  const specs = [...step.inputs, ...(step.optionalInputs ?? [])];
  const sent = specs.filter((spec) => step.inputs.includes(spec) || inputs.has(spec.name));
  const columns = specs.map((spec) => (sent.includes(spec) ? columnOf(inputs, spec.name) : []));
  const callRows = columns[0]?.length ?? 0;
  if (columns.some(({ length }) => length > 0 && length !== callRows)) {
    throw invalid(`Inputs ${formatSpecs(sent)} must have as many rows each.`);
  }
  const others = new Map([...inputs].filter(([name]) => !sent.some((spec) => spec.name === name)));
  const answers: Promise<Answer>[] = [];
  try {
    for await (const piece of step.prepare(columns, limits)) {
      const { rows } = piece;
      const theirRows = mapTensors(others, (tensor) => rowsOf(tensor, rows, callRows));
      const running = run({ ...piece, inputs: new Map([...theirRows, ...piece.inputs]) });
      const answer = running.then((outputs) => ({ rows, outputs }));
      answer.catch(() => {}); // It is awaited later, perhaps after it has failed.
      answers.push(answer);
      await answers.at(-PIECES_IN_FLIGHT);
    }
  } finally {
    // The model may be freed once the call has settled, so no piece may outlast it.
    await Promise.allSettled(answers);
  }
  return inOrder(await Promise.all(answers), step.takes !== 'image', joinWindows);
}

/** The strings of an input that has one a row. Triton's clients send them as [rows,1]. */
function columnOf(inputs: NamedTensors, name: string): readonly Uint8Array[] {
  const tensor = inputs.get(name);
  if (tensor?.dtype === 'string' && tensor.data.length > 0 && tensor.data.length === (tensor.shape[0] ?? 1)) {
    return tensor.data;
  }
  const came = tensor
    ? `is ${tensor.dtype} ${formatShape(tensor.shape)}`
    : `is not among ${quoteAll(inputs.keys())}`;
  throw invalid(`Input ${quote(name)} ${came}. It takes one string for each instance.`);
}

/** The rows of `tensor` that belong to a piece. A tensor that has no row for each of the call's is shared. */
function rowsOf(tensor: Tensor, rows: readonly number[], callRows: number): Tensor {
  if (tensor.shape[0] !== callRows) return tensor;
  return concatRows(rows.map((row) => sliceRows(tensor, row, row + 1)));
}

function inOrder(answers: readonly Answer[], mayBeRagged: boolean, joinWindows: JoinWindows): NamedTensors {
  const first = answers[0] as Answer;
  if (answers.length === 1 && first.rows.every((row, at) => row === at)) return first.outputs;
  return mapTensors(first.outputs, (like, name) => {
    const ordered: Tensor[][] = [];
    for (const { rows, outputs } of answers) {
      const tensor = outputs.get(name) as Tensor;
      const fits = mayBeRagged
        ? tensor.shape.length === like.shape.length
        : sameShape(tensor.shape.slice(1), like.shape.slice(1));
      if (tensor.shape[0] !== rows.length || !fits) {
        throw invalid(
          `Output ${quote(name)} (${formatShape(tensor.shape)}) has no row of one shape for each instance. ` +
            'Send one instance at a time.',
        );
      }
      for (const [at, row] of rows.entries()) {
        ordered[row] ??= [];
        ordered[row].push(rowOf(tensor, at));
      }
    }
    return stackRows(
      ordered.map((parts) => (parts.length > 1 ? joinWindows(name, parts) : (parts[0] as Tensor))),
    );
  });
}
