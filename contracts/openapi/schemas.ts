import type { FeatureDocs, SignatureDocs, TensorDocs } from './model-docs.ts';

/** JSON Schema, or any other part of an OpenAPI document. */
export type Schema = Readonly<Record<string, unknown>>;

/** Past this many elements, fixed sizes are only described: tools choke on making up so large a value. */
const MAX_SIZED_ELEMENTS = 64;

export const ref = (name: string): Schema => ({ $ref: `#/components/schemas/${name}` });
export const listOf = (items: Schema, more: Schema = {}): Schema => ({ type: 'array', items, ...more });

export function objectOf(properties: Schema, required = Object.keys(properties)): Schema {
  return { type: 'object', properties, required };
}

/** The body of `:predict` in both of its forms, as far as the signature can be called in them. */
export function requestSchemas(signature: SignatureDocs, isDefault: boolean): Schema[] {
  const { name, inputs, features, example } = signature;
  const form = (key: string, value: Schema): Schema => ({
    title: `${name} (${key})`,
    ...objectOf(
      { signature_name: { const: name }, [key]: value },
      isDefault ? [key] : ['signature_name', key],
    ),
  });
  const whole = form('inputs', inputsSchema(inputs, false));
  if (example?.form === 'inputs') return [whole];
  const instance = features ? featuresSchema(features) : inputsSchema(inputs, true);
  return [form('instances', listOf(instance, { minItems: 1 })), whole];
}

export function replySchemas({ name, outputs, example }: SignatureDocs): Schema[] {
  const whole = { title: `${name} (outputs)`, ...objectOf({ outputs: outputsSchema(outputs, false) }) };
  if (example?.form === 'inputs') return [whole];
  return [
    { title: `${name} (predictions)`, ...objectOf({ predictions: listOf(outputsSchema(outputs, true)) }) },
    whole,
  ];
}

export function featuresSchema(features: readonly FeatureDocs[]): Schema {
  const each = features.map(({ name, dtype, length }) => {
    const list = tensorSchema({ name, dtype, shape: [length ?? -1] }, false, true);
    return [name, (length ?? 1) === 1 ? { anyOf: [elementSchema(dtype), list] } : list];
  });
  return objectOf(
    Object.fromEntries(each),
    features.filter(({ required }) => required).map(({ name }) => name),
  );
}

function inputsSchema(inputs: readonly TensorDocs[], oneRow: boolean): Schema {
  const each = inputs.map((input) => [input.name, tensorSchema(input, oneRow, true)] as const);
  const named = objectOf(
    Object.fromEntries(each),
    inputs.filter(({ optional }) => !optional).map(({ name }) => name),
  );
  const [only, another] = each;
  return only && !another ? { anyOf: [only[1], named] } : named;
}

/** A declared size is no promise about an output, and a caller may ask for only some of them. */
function outputsSchema(outputs: readonly TensorDocs[], oneRow: boolean): Schema {
  const each = outputs.map((output) => [output.name, tensorSchema(output, oneRow, false)] as const);
  const [only, another] = each;
  return only && !another ? only[1] : objectOf(Object.fromEntries(each), []);
}

function tensorSchema(
  { dtype, shape, shared, misdeclared }: TensorDocs,
  oneRow: boolean,
  sized: boolean,
): Schema {
  if (shape === undefined || misdeclared) return { description: `${dtype}, as a value or as nested lists` };
  const sizes = oneRow && !shared ? shape.slice(1) : shape;
  const small = sizes.reduce((count, size) => count * Math.abs(size), 1) <= MAX_SIZED_ELEMENTS;
  const nested = sizes.reduceRight(
    (items, size) => listOf(items, sized && small && size >= 0 ? { minItems: size, maxItems: size } : {}),
    elementSchema(dtype),
  );
  return { ...nested, description: `${dtype} [${sizes.join(',')}]` };
}

function elementSchema(dtype: string): Schema {
  if (dtype === 'string') return ref('Bytes');
  if (dtype === 'bool') return { type: 'boolean' };
  const [, unsigned, bits] = /^(u?)int(\d+)$/.exec(dtype) ?? [];
  if (bits === undefined) return { type: 'number' };
  if (bits === '64') return unsigned ? { type: 'integer', minimum: 0 } : { type: 'integer', format: 'int64' };
  const minimum = unsigned ? 0 : -(2 ** (Number(bits) - 1));
  return { type: 'integer', minimum, maximum: minimum + 2 ** Number(bits) - 1 };
}
