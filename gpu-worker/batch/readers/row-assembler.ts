import { messageOf, quote } from '../../../contracts/errors.ts';
import { JsonReader } from '../../tensor/json/reader.ts';
import { readTensor } from '../../tensor/json/tensor-builder.ts';
import { encodeExample } from '../../tensor/proto/example.ts';
import { isSharedInput, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import { featureSignature } from './columns.ts';
import type { ColumnMap } from './layout.ts';
import { type Carried, ColumnError, isBadData, type ShardReading } from './records.ts';
import { convertValues, fitShape, ValueError, type Values } from './values.ts';

/** Reads the given columns of the present row, or gives nothing if they are empty. */
export type FeedReader = (columns: readonly number[], spec: TensorSpec) => Values | undefined;

/** Makes the model's inputs from the rows of a table, whatever format it came in. */
export class RowAssembler {
  private readonly map: ColumnMap;
  private readonly signature: Signature;
  private readonly exampleInput?: string;
  private readonly feeds: readonly { spec: TensorSpec; columns: readonly number[]; fallback?: Tensor }[];

  constructor(map: ColumnMap, { signature, servable }: Pick<ShardReading, 'signature' | 'servable'>) {
    this.map = map;
    this.signature = (map.asFeatures && featureSignature(signature)) || signature;
    this.exampleInput = map.asFeatures ? signature.inputs[0]?.name : undefined;
    this.feeds = this.signature.inputs.map((spec) => {
      const stated = servable.config.defaults?.[spec.name];
      const text = stated === undefined ? undefined : new JsonReader(Buffer.from(JSON.stringify(stated)));
      return {
        spec,
        columns: map.feeds.find(({ input }) => input === spec.name)?.columns ?? [],
        fallback: text ? this.toRow(readTensor(text, spec.dtype, spec.name), spec) : spec.defaultValue,
      };
    });
  }

  carried(read: (column: number) => unknown): Carried {
    return this.map.carried.map((column) => [this.map.names[column] as string, read(column)]);
  }

  /** One row of each input. */
  inputs(read: FeedReader): NamedTensors {
    const inputs = new Map<string, Tensor>();
    for (const { spec, columns, fallback } of this.feeds) {
      try {
        const values = columns.length > 0 ? read(columns, spec) : undefined;
        const tensor = values ? this.toRow(values, spec) : fallback;
        if (tensor === undefined) {
          throw new ValueError(
            0,
            'the value is missing; fill it in, or set one under "defaults" in model.yaml',
          );
        }
        if (this.exampleInput === undefined || tensor !== spec.defaultValue) inputs.set(spec.name, tensor);
      } catch (error) {
        if (!isBadData(error)) throw error;
        const column = (error instanceof ValueError ? columns[error.index] : undefined) ?? columns[0];
        const name = this.map.names[column ?? -1] ?? spec.name;
        throw new ColumnError(name, `Column ${quote(name)}: ${messageOf(error).replace(/\.?$/, '.')}`);
      }
    }
    return this.exampleInput === undefined ? inputs : oneString(this.exampleInput, encodeExample(inputs));
  }

  private toRow(values: Values, spec: TensorSpec): Tensor {
    const data = convertValues(values, spec.dtype);
    if (data.length === 1 && isSharedInput(this.signature, spec)) {
      return { dtype: spec.dtype, shape: [], data } as Tensor;
    }
    const declared = spec.shape?.length ? spec.shape.slice(1) : undefined;
    return {
      dtype: spec.dtype,
      shape: [1, ...fitShape(values.shape, data.length, declared)],
      data,
    } as Tensor;
  }
}

function oneString(input: string, bytes: Uint8Array): NamedTensors {
  return new Map([[input, { dtype: 'string', shape: [1], data: [bytes] }]]);
}

/** The input that can take a whole line or file: the only one that needs a value, if it is one string. */
export function soleStringInput(
  { inputs }: Signature,
  config: ShardReading['servable']['config'],
): TensorSpec | undefined {
  const needed = inputs.filter(
    ({ name, defaultValue }) => !defaultValue && config.defaults?.[name] === undefined,
  );
  const [spec, another] = inputs.length === 1 ? inputs : needed;
  const takesOne = spec?.dtype === 'string' && !spec.shape?.slice(1).some((size) => size > 1);
  return takesOne && another === undefined ? spec : undefined;
}

/** For records that are one value of one input, beside any defaults. */
export function soleInputAssembler(
  { name }: TensorSpec,
  reading: Pick<ShardReading, 'signature' | 'servable'>,
): (values: Values) => NamedTensors {
  const assembler = new RowAssembler(
    { names: [name], feeds: [{ input: name, columns: [0] }], carried: [] },
    reading,
  );
  return (values) => assembler.inputs(() => values);
}
