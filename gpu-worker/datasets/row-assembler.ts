import { messageOf, quote, withFullStop } from '../../contracts/errors.ts';
import { defaultOf, defaultRemedy, type InputDefault } from '../tensor/defaults.ts';
import { encodeExample } from '../tensor/proto/example.ts';
import {
  featureSignature,
  isSharedInput,
  type Signature,
  type TensorSpec,
  withInputsNamed,
} from '../tensor/signature.ts';
import { asFeatureValues, isFeature } from '../tensor/table.ts';
import type { NamedTensors, Tensor } from '../tensor/tensor.ts';
import {
  convertValues,
  fitShape,
  instanceShape,
  instanceSize,
  ValueError,
  type Values,
} from '../tensor/values.ts';
import { requiredInputs } from './columns.ts';
import type { ColumnMap } from './layout.ts';
import { type Carried, ColumnError, isBadData, type TargetModel } from './records.ts';

/** Reads the given columns of the current row, or gives nothing if they are empty. */
type FeedReader = (columns: readonly number[], spec: TensorSpec) => Values | undefined;

interface Feed {
  readonly spec: TensorSpec;
  readonly columns: readonly number[];
  readonly fallback?: InputDefault;
  /** What a row gets that has no value at all. */
  readonly defaultRow?: Tensor;
}

/** Makes the model's inputs from the rows of a table, whatever format it came in. */
export class RowAssembler {
  private readonly signature: Signature;
  private readonly exampleInput?: string;
  private readonly feeds: readonly Feed[];

  constructor(
    private readonly map: ColumnMap,
    { signature, servable }: TargetModel,
  ) {
    this.signature = (map.asFeatures && featureSignature(signature)) || signature;
    this.exampleInput = map.asFeatures ? signature.inputs[0]?.name : undefined;
    const fed = map.feeds.map(({ input }) => input);
    this.feeds = withInputsNamed(this.signature, fed).inputs.map((spec) => {
      const fallback = defaultOf(servable.config.defaults, spec);
      const instance = fallback?.instance();
      const columns = map.feeds.find(({ input }) => input === spec.name)?.columns ?? [];
      const defaultRow = instance ? this.toRow(instance, spec) : spec.defaultValue;
      return { spec, columns, fallback, defaultRow };
    });
  }

  carried(read: (column: number) => unknown): Carried {
    return this.map.carried.map((column) => [this.map.names[column] as string, read(column)]);
  }

  /** One row of each input. */
  inputs(read: FeedReader): NamedTensors {
    const inputs = new Map<string, Tensor>();
    for (const { spec, columns, fallback, defaultRow } of this.feeds) {
      try {
        const values = columns.length > 0 ? readFeed(read, columns, spec) : undefined;
        if (!values && !defaultRow && this.signature.optionalInputs?.includes(spec)) continue;
        const tensor = values ? this.toRow(values, spec, fallback) : (defaultRow ?? refuseGap(0, spec));
        if (this.exampleInput === undefined || tensor !== spec.defaultValue) inputs.set(spec.name, tensor);
      } catch (error) {
        if (!isBadData(error)) throw error;
        const column = (error instanceof ValueError ? columns[error.index] : undefined) ?? columns[0];
        const name = this.map.names[column ?? -1] ?? spec.name;
        throw new ColumnError(name, `Column ${quote(name)}: ${withFullStop(messageOf(error))}`);
      }
    }
    if (this.exampleInput === undefined) return inputs;
    return new Map([[this.exampleInput, { dtype: 'string', shape: [1], data: [encodeExample(inputs)] }]]);
  }

  private toRow(values: Values, spec: TensorSpec, fallback?: InputDefault): Tensor {
    const data = convertValues(
      values,
      spec.dtype,
      (at, count) => fallback?.at(at, count) ?? refuseGap(at, spec),
    );
    const isScalar = data.length === 1 && isSharedInput(this.signature, spec);
    const shape = isScalar ? [] : [1, ...fitShape(values.shape, data.length, instanceShape(spec))];
    return { dtype: spec.dtype, shape, data } as Tensor;
  }
}

function readFeed(read: FeedReader, columns: readonly number[], spec: TensorSpec): Values | undefined {
  const values = read(columns, spec);
  if (!isFeature(spec)) return values;
  if (values !== undefined) return asFeatureValues(values, spec);
  return instanceSize(spec) === 1 ? { shape: [], data: [null] } : undefined;
}

function refuseGap(index: number, spec: TensorSpec): never {
  throw new ValueError(index, `the value is missing; fill it in, or ${defaultRemedy(spec)}`);
}

/** The input that can take a whole line or file: the only one that needs a value, if it is one string. */
export function soleStringInput({ signature, servable }: TargetModel): TensorSpec | undefined {
  const { inputs } = signature;
  if (inputs.some(isFeature) && signature.takes !== 'text') return undefined;
  const [spec, another] = inputs.length === 1 ? inputs : requiredInputs(signature, servable.config);
  const takesOne = spec?.dtype === 'string' && !spec.shape?.slice(1).some((size) => size > 1);
  return takesOne && another === undefined ? spec : undefined;
}

/** Makes the inputs of records that hold a value for one input only. The other inputs get their defaults. */
export function soleInputAssembler(
  { name }: TensorSpec,
  model: TargetModel,
): (values: Values) => NamedTensors {
  const map = { names: [name], feeds: [{ input: name, columns: [0] }], carried: [] };
  const assembler = new RowAssembler(map, model);
  return (values) => assembler.inputs(() => values);
}
