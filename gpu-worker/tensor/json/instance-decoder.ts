import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { encodeExample } from '../proto/example.ts';
import { isSharedInput, type Signature, type TensorSpec } from '../signature.ts';
import { formatShape, type NamedTensors, type Shape, sameShape, sameValues, type Tensor } from '../tensor.ts';
import { readFeatures } from './features.ts';
import { JsonReader, OPEN_LIST, OPEN_OBJECT } from './reader.ts';
import { readTensor, TensorBuilder } from './tensor-builder.ts';

export interface InstanceOptions {
  /** For inputs that an instance leaves out or gives as `null`, one instance's value. */
  readonly defaults?: Readonly<Record<string, unknown>>;
  readonly extraKeys?: 'refuse' | 'ignore';
  /** Is offered each key that is no input. To claim one, it reads the value and returns true. */
  readonly readExtraKey?: (key: string, reader: JsonReader) => boolean;
}

/** What one instance holds for one input. */
interface Cell {
  readonly shape: Shape;
  /** The value of an input that all rows share. */
  readonly shared?: Tensor;
}

interface Column {
  readonly spec: TensorSpec;
  readonly builder: TensorBuilder;
  /** The builder's length without the instance being read. */
  kept: number;
  first?: Cell;
  latest?: Cell;
}

/** Decodes JSON instances, one at a time, into one tensor for each of a signature's inputs. */
export class InstanceDecoder {
  /** Instances added since the last `take`. */
  rows = 0;
  private readonly signature: Signature;
  private readonly options: InstanceOptions;
  private readonly columns: readonly Column[];

  constructor(signature: Signature, options: InstanceOptions = {}) {
    this.signature = signature;
    this.options = options;
    this.columns = signature.inputs.map((spec) => ({
      spec,
      builder: new TensorBuilder(spec.dtype, spec.name),
      kept: 0,
      first: undefined,
      latest: undefined,
    }));
  }

  /**
   * Adds the instance that comes next. A bad one throws, and those before it are kept. A good one that cannot
   * share a tensor with them is not added either: the reader goes back to its start, and the reason is returned.
   * `take` the others, and add it again. `checkEnd` makes anything after the instance an error.
   */
  add(reader: JsonReader, checkEnd = false): string | undefined {
    const start = reader.position;
    for (const column of this.columns) {
      column.builder.length = column.kept;
      column.latest = undefined;
    }
    this.readInstance(reader);
    if (checkEnd) reader.expectEnd();

    for (const column of this.columns) {
      column.latest ??= this.readDefault(column);
      const mismatch =
        this.rows === 0 ? undefined : compare(column.spec, column.first as Cell, column.latest);
      if (mismatch === undefined) continue;
      reader.position = start;
      return mismatch;
    }
    for (const column of this.columns) {
      column.kept = column.builder.length;
      if (this.rows === 0) column.first = column.latest;
    }
    this.rows++;
    return undefined;
  }

  /** Elements held, over all inputs. */
  get elements(): number {
    return this.columns.reduce((sum, column) => sum + column.kept, 0);
  }

  /** Hands over the instances added so far, of which there must be some, and starts again. */
  take(): NamedTensors {
    const inputs = new Map<string, Tensor>();
    for (const column of this.columns) {
      const { shape, shared } = column.first as Cell;
      column.builder.length = column.kept;
      column.kept = 0;
      inputs.set(column.spec.name, shared ?? column.builder.take([this.rows, ...shape]));
    }
    this.rows = 0;
    return inputs;
  }

  private readInstance(reader: JsonReader): void {
    const { columns } = this;
    const only = columns.length === 1 ? columns[0] : undefined;
    if (reader.peek() === OPEN_OBJECT && (reader.firstKey() !== 'b64' || this.find('b64') !== undefined)) {
      if (only !== undefined && this.signature.parsesExamples && !hasKey(reader, only.spec.name)) {
        const example = encodeExample(
          readFeatures(reader, this.signature.features, this.options.readExtraKey),
        );
        only.builder.append({ dtype: 'string', shape: [], data: [example] });
        only.latest = { shape: [] };
      } else {
        reader.eachKey((key) => this.readMember(key, reader));
      }
    } else if (only === undefined) {
      throw invalid(`expected an object with the inputs ${this.names()}, but got ${reader.describeValue()}.`);
    } else if (!reader.takeNull()) {
      only.latest = this.readCell(only, reader);
    }
  }

  private readMember(key: string, reader: JsonReader): void {
    const column = this.find(key);
    if (column === undefined) {
      if (this.options.readExtraKey?.(key, reader)) return;
      if (this.options.extraKeys !== 'ignore') {
        throw invalid(
          `${quote(key)} is not an input; the inputs are ${this.names()}. ` +
            'Leave it out, or set "extra_keys: ignore" in model.yaml.',
        );
      }
      reader.skipValue();
    } else if (column.latest !== undefined) {
      throw invalid(`input ${quote(key)} is given twice.`);
    } else if (!reader.takeNull()) {
      column.latest = this.readCell(column, reader);
    }
  }

  private readCell({ spec, builder }: Column, reader: JsonReader): Cell {
    if (reader.peek() === OPEN_LIST || !isSharedInput(this.signature, spec))
      return { shape: builder.read(reader) };
    return { shape: [], shared: readTensor(reader, spec.dtype, spec.name) };
  }

  private readDefault(column: Column): Cell {
    const { name, defaultValue } = column.spec;
    const { defaults = {} } = this.options;
    if (Object.hasOwn(defaults, name)) {
      return this.readCell(column, new JsonReader(Buffer.from(JSON.stringify(defaults[name]))));
    }
    if (defaultValue !== undefined && isSharedInput(this.signature, column.spec))
      return { shape: [], shared: defaultValue };
    throw invalid(
      `input ${quote(name)} is missing or null. Send it, or give it a value under "defaults" in model.yaml.`,
    );
  }

  private find(name: string): Column | undefined {
    return this.columns.find((column) => column.spec.name === name);
  }

  private names(): string {
    return quoteAll(this.signature.inputs.map((spec) => spec.name));
  }
}

function compare({ name }: TensorSpec, first: Cell, cell: Cell): string | undefined {
  if (!sameShape(first.shape, cell.shape)) {
    return (
      `input ${quote(name)} has shape ${formatShape(cell.shape)}, but ${formatShape(first.shape)} in the ` +
      'instances before it. Give them one shape, or set "ragged_instances: group" in model.yaml.'
    );
  }
  if (
    first.shared === cell.shared ||
    (first.shared && cell.shared && sameValues(first.shared, cell.shared))
  ) {
    return undefined;
  }
  return (
    `input ${quote(name)} is one value for the whole request, but differs from the instances before it. ` +
    'Send each value in a request of its own.'
  );
}

function hasKey(reader: JsonReader, name: string): boolean {
  const start = reader.position;
  let found = false;
  reader.eachKey((key) => {
    found ||= key === name;
    reader.jumpValue();
  });
  reader.position = start;
  return found;
}
