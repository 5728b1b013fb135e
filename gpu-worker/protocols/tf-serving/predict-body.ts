import { invalid, kindOf, quote, quoteAll } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { ServingConfig } from '../../config/serving-config.ts';
import { type Choices, chooseSignature } from '../../servable/choose-signature.ts';
import { defaultOf, defaultRemedy } from '../../tensor/defaults.ts';
import { InstanceDecoder } from '../../tensor/json/instance-decoder.ts';
import { JsonReader, JsonSyntaxError, OPEN_LIST, OPEN_OBJECT } from '../../tensor/json/reader.ts';
import { readColumn } from '../../tensor/json/tensor-builder.ts';
import { isSharedInput, type Signature, type TensorSpec, withInputsNamed } from '../../tensor/signature.ts';
import { concatRows, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import { withGuidance } from './guidance.ts';
import { inItem, readBody, readSignatureName } from './json-body.ts';

const EXPECTED = '{"instances": [...]} or {"inputs": ...}';
const SIGNATURE_KEY = Buffer.from('"signature_name"');

interface Tensors {
  readonly signature: Signature;
  /** One set of inputs, or with `ragged_instances: group`, one for each stretch of instances of one shape. */
  readonly groups: readonly NamedTensors[];
}

export interface PredictBody extends Tensors {
  readonly format: 'instances' | 'inputs';
  readonly outputFilter?: readonly string[];
}

/** Reads the JSON of a predict request into tensors, in one pass unless the signature is named after them. */
export function readPredictBody(body: Buffer, servable: Choices): PredictBody {
  let format: PredictBody['format'] | undefined;
  let start = 0;
  let signatureName: string | undefined;
  let outputFilter: string[] | undefined;
  let tensors: Tensors | undefined;

  readBody(body, EXPECTED, (key, reader) => {
    if (key === 'instances' || key === 'inputs') {
      if (format !== undefined)
        throw invalid(`The body has ${quote(key)} after ${quote(format)}. Send only one.`);
      format = key;
      start = reader.position;
      if (body.includes(SIGNATURE_KEY, start)) reader.jumpValue();
      else tensors = readTensors(reader, key, servable, signatureName);
    } else if (key === 'signature_name') {
      signatureName = readSignatureName(reader);
      tensors = undefined;
    } else if (key === 'output_filter') {
      outputFilter = readNames(reader);
    } else {
      reader.skipValue();
    }
  });

  if (format === undefined) {
    throw withGuidance(
      invalid("Missing 'inputs' or 'instances' key."),
      servable,
      chooseSignature(servable, signatureName),
    );
  }
  const { signature, groups } =
    tensors ?? readTensors(new JsonReader(body, start), format, servable, signatureName);
  return { signature, groups, format, outputFilter };
}

function readTensors(
  reader: JsonReader,
  format: PredictBody['format'],
  servable: Choices,
  name?: string,
): Tensors {
  const start = reader.position;
  const read = (signature: Signature): Tensors => {
    reader.position = start;
    const { config } = servable;
    const sent = signature.optionalInputs ? withInputsNamed(signature, keysAhead(reader, format)) : signature;
    const groups =
      format === 'instances' ? readRows(reader, sent, config) : [readColumns(reader, sent, config)];
    return { signature, groups };
  };

  const signature = chooseSignature(servable, name);
  try {
    return read(signature);
  } catch (error) {
    if (kindOf(error) !== 'invalid' || error instanceof JsonSyntaxError) throw error;
    if (signature.raw === undefined) throw withGuidance(error, servable, signature);
    // A model that prepares pictures or text for its callers still takes the tensors that it always took.
    try {
      return read(signature.raw);
    } catch (rawError) {
      reader.position = start;
      reader.jumpValue();
      const text = reader.bytes.toString('utf8', start, Math.min(reader.position, start + 4096));
      throw isMeantFor(signature.raw, signature, text)
        ? withGuidance(rawError, servable, signature.raw)
        : withGuidance(error, servable, signature);
    }
  }
}

/** The keys that have a value, in the object of inputs or in any instance. */
export function keysAhead({ bytes, position }: JsonReader, format: PredictBody['format']): Set<string> {
  const reader = new JsonReader(bytes, position);
  const keys = new Set<string>();
  const readObject = (): void => {
    if (reader.peek() !== OPEN_OBJECT) {
      reader.jumpValue();
      return;
    }
    reader.eachKey((key) => {
      if (reader.takeNull()) return;
      keys.add(key);
      reader.jumpValue();
    });
  };
  if (format === 'instances' && reader.peek() === OPEN_LIST) reader.eachItem(readObject);
  else readObject();
  return keys;
}

/** Whether JSON that starts so is for the model's own inputs: it names one, or gives the only one no strings. */
function isMeantFor(raw: Signature, prepared: Signature, text: string): boolean {
  const own = raw.inputs.filter(({ name }) => !prepared.inputs.some((input) => input.name === name));
  if (own.some(({ name }) => text.includes(JSON.stringify(name)))) return true;
  return raw.inputs.length === 1 && !text.replace(/"[^"]*"\s*:/g, '').includes('"');
}

function readRows(reader: JsonReader, signature: Signature, config: ServingConfig): NamedTensors[] {
  if (reader.peek() !== OPEN_LIST)
    throw invalid(`"instances" must be a list, but is ${reader.describeValue()}.`);
  const decoder = new InstanceDecoder(signature, config);
  const groups: NamedTensors[] = [];
  reader.eachItem((index) => {
    try {
      const mismatch = decoder.add(reader);
      if (mismatch === undefined) return;
      if (config.raggedInstances !== 'group') throw invalid(mismatch);
      if (groups.push(decoder.take()) === LIMITS.raggedGroups) {
        throw invalid(
          `the shape has changed ${LIMITS.raggedGroups} times. Sort the instances by shape, or send fewer.`,
        );
      }
      decoder.add(reader);
    } catch (error) {
      throw error instanceof JsonSyntaxError ? error : inItem('instances', index, error);
    }
  });
  if (decoder.rows === 0) throw invalid('"instances" is empty. Send at least one.');
  groups.push(decoder.take());
  return groups;
}

/** As in TensorFlow Serving, keys that are no input are passed over here. */
export function readColumns(reader: JsonReader, signature: Signature, config: ServingConfig): NamedTensors {
  const specs = signature.inputs;
  const inputs = new Map<string, Tensor>();
  const unknown: string[] = [];
  const [only, second] = specs;
  const read = (spec: TensorSpec): Tensor => readColumn(reader, spec, defaultOf(config.defaults, spec));
  if (
    reader.peek() === OPEN_OBJECT &&
    (reader.firstKey() !== 'b64' || specs.some(({ name }) => name === 'b64'))
  ) {
    reader.eachKey((key) => {
      const spec = specs.find(({ name }) => name === key);
      if (spec === undefined) {
        if (unknown.length < 10) unknown.push(key);
        reader.skipValue();
      } else if (!reader.takeNull()) {
        inputs.set(key, read(spec));
      }
    });
  } else if (only !== undefined && second === undefined) {
    inputs.set(only.name, read(only));
  } else {
    throw invalid(`"inputs" must be an object with a key for each input, but is ${reader.describeValue()}.`);
  }

  const rows = [...inputs.values()].find(({ shape }) => shape.length > 0)?.shape[0];
  for (const spec of specs) {
    const tensor = inputs.get(spec.name) ?? defaultColumn(signature, spec, config, rows);
    if (tensor === undefined) {
      const others = unknown.length > 0 ? `, and it has no input ${quoteAll(unknown)}` : '';
      throw invalid(
        `input ${quote(spec.name)} is missing or null${others}. Send it, or ${defaultRemedy(spec)}.`,
      );
    }
    inputs.set(spec.name, tensor);
  }
  return inputs;
}

function defaultColumn(
  signature: Signature,
  spec: TensorSpec,
  { defaults }: ServingConfig,
  rows?: number,
): Tensor | undefined {
  const shared = isSharedInput(signature, spec);
  const value = defaultOf(defaults, spec)?.instance();
  if (value === undefined) return shared ? spec.defaultValue : undefined;
  if (shared) return value;
  return rows ? concatRows(new Array(rows).fill({ ...value, shape: [1, ...value.shape] })) : undefined;
}

function readNames(reader: JsonReader): string[] {
  const names = reader.readValue();
  if (Array.isArray(names) && names.every((name) => typeof name === 'string')) return names;
  throw invalid('"output_filter" must be a list of output names.');
}
