import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { type Defaults, defaultOf, defaultRemedy, type InputDefault } from '../defaults.ts';
import { encodeExample, type FeatureDType, type Features } from '../proto/example.ts';
import { type FeatureSpec, isSharedInput, type Signature, type TensorSpec } from '../signature.ts';
import { gapOf, isFeature, takesColumns } from '../table.ts';
import {
  elementCount,
  formatShape,
  type NamedTensors,
  type Shape,
  sameShape,
  sameValues,
  type Tensor,
} from '../tensor.ts';
import { fitShape, instanceShape } from '../values.ts';
import { JsonReader, OPEN_LIST, OPEN_OBJECT, QUOTE } from './reader.ts';
import { readColumn, readTensor, TensorBuilder } from './tensor-builder.ts';

export interface InstanceOptions {
  readonly defaults?: Defaults;
  /** The columns that feed an input in a table are the keys that feed it in a record. */
  readonly batch?: { readonly columns?: Readonly<Record<string, string | readonly string[]>> };
  readonly extraKeys?: 'refuse' | 'ignore';
  /** Is offered each key that is no input. To claim one, it reads the value and returns true. */
  readonly readExtraKey?: (key: string, reader: JsonReader) => boolean;
}

/** What one instance holds for one input. */
interface Cell {
  readonly shape: Shape;
  /** The value of an input that all rows share. */
  readonly shared?: Tensor;
  /** A default of one value takes whatever axes the other instances give theirs. */
  readonly isDefault?: boolean;
}

interface Column {
  readonly spec: TensorSpec;
  readonly builder: TensorBuilder;
  readonly fallback?: InputDefault;
  /** The keys that feed it where an instance has no key of its own name. */
  readonly keys: readonly string[];
  /** The builder's length without the instance being read. */
  kept: number;
  first?: Cell;
  latest?: Cell;
}

/** Decodes JSON instances, one at a time, into one tensor for each of a signature's inputs. */
export class InstanceDecoder {
  /** Instances added since the last `take`. */
  rows = 0;
  readonly signature: Signature;
  private readonly options: InstanceOptions;
  private readonly columns: readonly Column[];
  private readonly byName: ReadonlyMap<string, Column>;
  /** Whether the inputs are a table's columns, so that an instance may be a list of their values. */
  private readonly takesRows: boolean;
  private readonly listedKeys: ReadonlySet<string>;
  /** Where the value of each listed key starts, in the instance being read. */
  private readonly listedAt = new Map<string, number>();

  constructor(signature: Signature, options: InstanceOptions = {}) {
    this.signature = signature;
    this.options = options;
    this.columns = signature.inputs.map((spec) => {
      const fallback = defaultOf(options.defaults, spec);
      const builder = new TensorBuilder(spec.dtype, spec.name, fallback, isFeature(spec));
      const keys = [options.batch?.columns?.[spec.name] ?? []].flat();
      return { spec, builder, fallback, keys, kept: 0, first: undefined, latest: undefined };
    });
    this.byName = new Map(this.columns.map((column) => [column.spec.name, column]));
    this.takesRows = takesColumns(signature);
    this.listedKeys = new Set(this.columns.flatMap(({ keys }) => keys));
  }

  /** Whether the value of a key goes to the model. */
  takes(key: string): boolean {
    const isParsed = this.signature.features?.some(({ name }) => name === key);
    return isParsed || key === 'b64' || this.listedKeys.has(key) || this.find(key) !== undefined;
  }

  /**
   * Adds the instance that comes next. A bad one throws, and those before it are kept. A good one that cannot
   * share a tensor with them is not added either: the reader goes back to its start, and the reason is returned.
   * `take` the others, and add it again. `checkEnd` makes anything after the instance an error.
   */
  add(reader: JsonReader, checkEnd = false): string | undefined {
    const start = reader.position;
    for (const column of this.columns) {
      column.builder.rewind(column.kept);
      column.latest = undefined;
    }
    if (this.listedAt.size > 0) this.listedAt.clear();
    this.readInstance(reader);
    if (checkEnd) reader.expectEnd();

    for (const column of this.columns) {
      column.latest ??= this.readListed(column, reader) ?? this.readDefault(column);
      const mismatch =
        this.rows === 0 ? undefined : compare(column.spec, column.first as Cell, column.latest);
      if (mismatch === undefined) continue;
      reader.position = start;
      return mismatch;
    }
    for (const column of this.columns) {
      column.kept = column.builder.length;
      if (this.rows === 0 || column.first?.isDefault) column.first = column.latest;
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
      column.builder.rewind(column.kept);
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
        const example = encodeExample(readFeatures(reader, this.signature.features, this.options));
        only.builder.append({ dtype: 'string', shape: [], data: [example] });
        only.latest = { shape: [] };
      } else {
        reader.eachKey((key) => this.readMember(key, reader));
      }
    } else if (this.takesRows && reader.peek() === OPEN_LIST) {
      this.readRow(reader);
    } else if (only === undefined) {
      throw invalid(`expected an object with the inputs ${this.names()}, but got ${reader.describeValue()}.`);
    } else if (!takeAbsent(only, reader)) {
      only.latest = this.readCell(only, reader);
    }
  }

  private readRow(reader: JsonReader): void {
    const { columns } = this;
    let count = 0;
    reader.eachItem(() => {
      const column = columns[count++];
      if (column === undefined) reader.skipValue();
      else column.latest = this.readCell(column, reader);
    });
    if (count !== columns.length)
      throw invalid(`the list has ${count} value(s), but a row has ${columns.length}: ${this.names()}.`);
  }

  private readMember(key: string, reader: JsonReader): void {
    const column = this.find(key);
    if (this.listedKeys.has(key)) {
      if (this.listedAt.has(key)) throw invalid(`${quote(key)} is given twice.`);
      this.listedAt.set(key, reader.position);
      const isOneOfSeveral =
        column?.keys.includes(key) && column.keys.length > 1 && reader.peek() !== OPEN_LIST;
      if (column === undefined || isOneOfSeveral) {
        reader.skipValue();
        return;
      }
    }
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
    } else if (!takeAbsent(column, reader)) {
      column.latest = this.readCell(column, reader);
    }
  }

  private readCell({ spec, builder, fallback }: Column, reader: JsonReader): Cell {
    if (reader.peek() !== OPEN_LIST && isSharedInput(this.signature, spec))
      return { shape: [], shared: readColumn(reader, spec, fallback) };
    const start = builder.length;
    const shape = builder.read(reader);
    builder.fillGaps(start, builder.length - start);
    return { shape };
  }

  /** Joins the values of an input's listed keys, in the order of the list. */
  private readListed(column: Column, reader: JsonReader): Cell | undefined {
    const { spec, builder, keys } = column;
    if (keys.length === 0) return undefined;
    const end = reader.position;
    const seek = (key: string): boolean => {
      reader.position = this.listedAt.get(key) ?? end;
      return reader.position !== end && !takeAbsent(column, reader);
    };
    let cell: Cell | undefined;
    if (keys.length === 1) {
      cell = seek(keys[0] as string) ? this.readCell(column, reader) : undefined;
    } else {
      for (const key of keys) {
        if (!this.listedAt.has(key) && isFeature(spec) && this.options.defaults?.[spec.name] === undefined)
          throw invalid(`${quote(key)} is missing. Send it, with null for a missing value.`);
        if (!seek(key)) builder.appendGap();
        else if (builder.read(reader).length > 0)
          throw invalid(`${quote(key)} is a list, and must be one value.`);
      }
      builder.fillGaps(column.kept, keys.length, (place) => `value for ${quote(keys[place] as string)}`);
      cell = { shape: fitShape([keys.length], keys.length, instanceShape(spec)) };
    }
    reader.position = end;
    return cell;
  }

  private readDefault({ spec, builder, fallback }: Column): Cell {
    const isShared = isSharedInput(this.signature, spec);
    const instance = fallback?.instance();
    if (instance === undefined) {
      if (isShared && spec.defaultValue !== undefined) return { shape: [], shared: spec.defaultValue };
      if (gapOf(spec) !== undefined) {
        throw invalid(
          `input ${quote(spec.name)} is missing. Send it, with null for a missing value, or ${defaultRemedy(spec)}.`,
        );
      }
      throw invalid(`input ${quote(spec.name)} is missing or null. Send it, or ${defaultRemedy(spec)}.`);
    }
    if (isShared && instance.shape.length === 0) return { shape: [], shared: instance };
    builder.append(instance);
    return { shape: instance.shape, isDefault: true };
  }

  private find(name: string): Column | undefined {
    // LightGBM saves each space in a feature's name as an underscore.
    return this.byName.get(name) ?? (this.takesRows ? this.byName.get(name.replaceAll(' ', '_')) : undefined);
  }

  private names(): string {
    return quoteAll(this.signature.inputs.map((spec) => spec.name));
  }
}

/** Reads a null that stands for the whole input. In a table model's column, a null is a gap like any other. */
function takeAbsent({ spec }: Column, reader: JsonReader): boolean {
  return !(spec.shape?.length === 1 && gapOf(spec) !== undefined) && reader.takeNull();
}

function compare({ name }: TensorSpec, first: Cell, cell: Cell): string | undefined {
  const isOneValue = ({ shape }: Cell): boolean => elementCount(shape) === 1;
  const adapts = (first.isDefault || cell.isDefault) && isOneValue(first) && isOneValue(cell);
  if (!adapts && !sameShape(first.shape, cell.shape)) {
    return (
      `input ${quote(name)} has shape ${formatShape(cell.shape)}, but ${formatShape(first.shape)} in the ` +
      'instances before it. Give them one shape, or set "ragged_instances: group" in model.yaml.'
    );
  }
  const [before, given] = [first.shared, cell.shared];
  if (before === given || (before && given && sameValues(before, given))) return undefined;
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

/**
 * Reads a JSON object as the features of a `tf.Example`. A feature that the graph is known to parse gets the
 * type that the graph wants. Any other is typed by how it is written: `2` is int64 and `2.0` is float32.
 */
export function readFeatures(
  reader: JsonReader,
  known: readonly FeatureSpec[] = [],
  { defaults, readExtraKey }: Pick<InstanceOptions, 'defaults' | 'readExtraKey'> = {},
): Features {
  if (reader.peek() !== OPEN_OBJECT) {
    throw invalid(`expected an object of features, but got ${reader.describeValue()}.`);
  }
  const features = new Map<string, Tensor>();
  reader.eachKey((name) => {
    const spec = known.find((feature) => feature.name === name);
    if (spec === undefined && readExtraKey?.(name, reader)) return;
    if (reader.takeNull()) return;

    const written = writtenType(reader);
    const feature = readTensor(reader, written === 'bool' ? written : (spec?.dtype ?? written), name);
    if (feature.shape.length > 1) {
      throw invalid(`feature ${quote(name)} has nested lists. Send one flat list.`);
    }
    features.set(name, feature);
  });
  for (const { name, dtype, length = -1 } of known) {
    const fallback = features.has(name)
      ? undefined
      : defaultOf(defaults, { name, dtype, shape: [-1, length] });
    const instance = fallback?.instance();
    if (instance !== undefined) features.set(name, instance);
  }
  return features;
}

function writtenType({ bytes, position, end }: JsonReader): FeatureDType | 'bool' {
  const ahead = new JsonReader(bytes, position, end);
  while (ahead.peek() === OPEN_LIST) ahead.position++;
  const first = ahead.peek();
  if (first === QUOTE || first === OPEN_OBJECT) return 'string';
  if (first === 0x74 || first === 0x66) return 'bool';
  ahead.position = position;
  ahead.jumpValue();
  return /[.eENI]/.test(bytes.toString('latin1', position, ahead.position)) ? 'float32' : 'int64';
}
