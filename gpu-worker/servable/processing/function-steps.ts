/** The `preprocess` and `postprocess` of a `model.py`, as steps around the model beside it. */
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import type { ModelFunctions, PreprocessedRows } from '../../backends/backend.ts';
import type { ServingConfig } from '../../config/model-config.ts';
import { defaultOf, defaultRemedy } from '../../tensor/defaults.ts';
import { INSTANCE_INPUT, jsonTensor, PREDICTION_OUTPUT } from '../../tensor/json/instances.ts';
import { rowOf } from '../../tensor/ragged.ts';
import {
  formatSpecs,
  isSharedInput,
  type Signature,
  type TensorSpec,
  withInputsNamed,
} from '../../tensor/signature.ts';
import { asFeatureValues, fitTable, isFeature } from '../../tensor/table.ts';
import {
  concatRows,
  elementCount,
  formatShape,
  mapTensors,
  type NamedTensors,
  numbersOf,
  sliceInputs,
  type Tensor,
} from '../../tensor/tensor.ts';
import { convertValues, fitShape, instanceShape, ValueError } from '../../tensor/values.ts';
import type { Columns, InputStep, Piece, PieceLimits } from './step.ts';

/** Turns all that the model and its other steps gave for so many instances into their results. */
export type ResultStep = (outputs: NamedTensors, rows: number) => Promise<NamedTensors>;

export function preprocessStep(
  preprocess: NonNullable<ModelFunctions['preprocess']>,
  signature: Signature,
  config: ServingConfig,
): InputStep {
  // A value that all the rows of a run share may differ from one instance to the next.
  const hasShared = signature.inputs.some((spec) => isSharedInput(signature, spec));

  async function* prepare(
    [instances = []]: Columns,
    { maxRows, signal }: PieceLimits,
  ): AsyncGenerator<Piece> {
    for (let start = 0; start < instances.length; start += maxRows) {
      signal?.throwIfAborted();
      const groups = await preprocess(instances.slice(start, start + maxRows), signature.takes === 'json');
      for (const group of hasShared ? groups.flatMap(oneByOne) : groups)
        yield { rows: group.rows.map((row) => start + row), inputs: inputsFrom(group, signature, config) };
    }
  }
  const fills = signature.inputs.map(({ name }) => name);
  return { takes: 'json', inputs: [INSTANCE_INPUT], fills, samples: [], prepare };
}

function oneByOne({ rows, values }: PreprocessedRows): PreprocessedRows[] {
  return rows.map((row, at) => ({ rows: [row], values: sliceInputs(values, at, at + 1) }));
}

/** Gives values the types and axes that the model declares, and fills in its defaults, as for a row of a file. */
function inputsFrom(
  { rows, values: prepared }: PreprocessedRows,
  signature: Signature,
  config: ServingConfig,
): NamedTensors {
  // A bare list holds the features of a table model in order.
  const values = prepared.get('')?.shape.length === 2 ? fitTable(signature, prepared) : prepared;
  const named = [...values].filter(([, tensor]) => !isNone(tensor)).map(([name]) => name);
  const specs = withInputsNamed(signature, named).inputs;
  const refuse = (problem: string): Error =>
    invalid(`preprocess gave ${problem}. The model takes ${formatSpecs(specs)}.`);
  const bare = values.get('');
  if (bare && specs.length > 1) throw refuse('one value, and not a dict of inputs');
  const unknown = named.filter((key) => key !== '' && !specs.some(({ name }) => name === key));
  if (unknown.length > 0 && config.extraKeys !== 'ignore')
    throw refuse(`${quoteAll(unknown)}, which is no input`);

  function inputOf(spec: TensorSpec): Tensor {
    const fallback = defaultOf(config.defaults, spec);
    const isShared = isSharedInput(signature, spec);
    const refuseGap = (): never => {
      throw refuse(`no value for ${quote(spec.name)}. Give it one, or ${defaultRemedy(spec)}`);
    };
    const instance = fallback?.instance();
    const value = bare ?? values.get(spec.name);
    const gaps = value && { shape: [rows.length], data: rows.map(() => null) };
    const given = value && !isNone(value) ? value : instance ? repeated(instance, rows.length) : gaps;
    if (given === undefined) return (isShared && spec.defaultValue) || refuseGap();
    const size = elementCount(given.shape.slice(1));
    const shape =
      isShared && size === 1
        ? []
        : [rows.length, ...fitShape(given.shape.slice(1), size, instanceShape(spec))];
    try {
      const data = convertValues(
        isFeature(spec) ? asFeatureValues(given, spec) : given,
        spec.dtype,
        (at) => fallback?.at(at % size, size) ?? refuseGap(),
      );
      return { dtype: spec.dtype, shape, data } as Tensor;
    } catch (error) {
      throw error instanceof ValueError ? refuse(`${quote(spec.name)}, in which ${error.message}`) : error;
    }
  }
  return new Map(specs.map((spec) => [spec.name, inputOf(spec)]));
}

function isNone({ dtype, data }: Tensor): boolean {
  return dtype === 'bool' && data.length === 0;
}

function repeated(instance: Tensor, rows: number): Tensor {
  return concatRows(new Array(rows).fill({ ...instance, shape: [1, ...instance.shape] }));
}

export function postprocessStep(
  postprocess: NonNullable<ModelFunctions['postprocess']>,
  { outputs: specs }: Signature,
): ResultStep {
  return async (given, rows) => {
    const outputs = mapTensors(given, (tensor, name) => {
      const inRows = withRows(tensor, name, rows);
      if (inRows.dtype === 'string')
        return { ...inRows, holds: specs.find((spec) => spec.name === name)?.holds };
      // NumPy has no bfloat16.
      return inRows.dtype === 'bfloat16' ? { ...inRows, dtype: 'float32', data: numbersOf(inRows) } : inRows;
    });
    const isRagged = [...outputs.values()].some(({ rowShapes }) => rowShapes !== undefined);
    const parts = isRagged
      ? Array.from({ length: rows }, (_, row) => mapTensors(outputs, (tensor) => rowOf(tensor, row)))
      : [outputs];
    const results = await Promise.all(parts.map((part) => postprocess(part)));
    return new Map([[PREDICTION_OUTPUT.name, jsonTensor(results.flat())]]);
  };
}

/** An output with no axis of instances belongs whole to each of them, where that leaves no doubt. */
function withRows(tensor: Tensor, name: string, rows: number): Tensor {
  if (tensor.shape[0] === rows) return tensor;
  if (rows === 1 || tensor.shape.length === 0) return repeated(tensor, rows);
  throw invalid(
    `Output ${quote(name)} (${formatShape(tensor.shape)}) has no row for each instance, which postprocess needs. ` +
      'Send one instance at a time.',
  );
}
