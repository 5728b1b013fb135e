import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { defaultOf } from '../defaults.ts';
import type { FeatureDType, Features } from '../proto/example.ts';
import type { FeatureSpec } from '../signature.ts';
import type { Tensor } from '../tensor.ts';
import type { InstanceOptions } from './instance-decoder.ts';
import { JsonReader, OPEN_LIST, OPEN_OBJECT, QUOTE } from './reader.ts';
import { readTensor } from './tensor-builder.ts';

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
    throw new TensorlaneError(
      'invalid',
      `expected an object of features, but got ${reader.describeValue()}.`,
    );
  }
  const features = new Map<string, Tensor>();
  reader.eachKey((name) => {
    const spec = known.find((feature) => feature.name === name);
    if (spec === undefined && readExtraKey?.(name, reader)) return;
    if (reader.takeNull()) return;

    const written = writtenType(reader);
    const feature = readTensor(reader, written === 'bool' ? written : (spec?.dtype ?? written), name);
    if (feature.shape.length > 1) {
      throw new TensorlaneError('invalid', `feature ${quote(name)} has nested lists. Send one flat list.`);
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
