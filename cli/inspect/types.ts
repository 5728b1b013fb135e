import type { FeatureDocs, ModelDocs, SignatureDocs, TensorDocs } from '../../contracts/model-docs.ts';
import { formatShape } from '../../gpu-worker/tensor/tensor.ts';

/** A TypeScript module with the type of one instance and of one prediction, for each signature. */
export function typesOf(model: ModelDocs): string {
  const taken = new Set<string>();
  const blocks = model.signatures.map((signature) => {
    const stem = identifier(
      signature.name === model.defaultSignature ? model.name : `${model.name} ${signature.name}`,
    );
    let prefix = stem;
    for (let count = 2; taken.has(prefix); count++) prefix = `${stem}${count}`;
    taken.add(prefix);
    return typesOfSignature(prefix, signature);
  });
  const body = blocks.join('\n\n');
  return [
    `// Written by \`tensorlane inspect --types\` for ${literal(model.name)}, version ${model.version}.`,
    ...(body.includes('Nested<') ? ['type Nested<T> = T | Nested<T>[];'] : []),
    body,
  ].join('\n\n');
}

function typesOfSignature(
  prefix: string,
  { name, inputs, outputs, features, example, takes }: SignatureDocs,
): string {
  const inRows = example?.form !== 'inputs';
  const [request, reply] = inRows ? ['Instance', 'Prediction'] : ['Inputs', 'Outputs'];
  const text = (tensor: TensorDocs, isInput: boolean): string => {
    if (isInput)
      return takes === 'image' ? '{ b64: string }' : takes === 'text' ? 'string' : 'string | { b64: string }';
    return tensor.name.endsWith('_bytes') ? '{ b64: string }' : 'string';
  };
  const typeOf =
    (isInput: boolean) =>
    (tensor: TensorDocs): string =>
      nested(tensor, elementOf(tensor.dtype) ?? text(tensor, isInput), inRows);
  const about = (what: string): string => `/** ${what} of signature ${literal(name)}. */`;
  return [
    about(inRows ? 'One of the `instances`' : 'The `inputs`'),
    `export type ${prefix}${request} = ${features && inRows ? featuresType(features) : tensorsType(inputs, typeOf(true))};`,
    '',
    about(inRows ? 'One of the `predictions`' : 'The `outputs`'),
    `export type ${prefix}${reply} = ${tensorsType(outputs, typeOf(false))};`,
  ].join('\n');
}

/** A single tensor stands bare, as it does in the JSON. */
function tensorsType(tensors: readonly TensorDocs[], typeOf: (tensor: TensorDocs) => string): string {
  const [only, another] = tensors;
  if (only === undefined) return 'Record<string, never>';
  if (another === undefined) return typeOf(only);
  const members = tensors.map(
    (tensor) =>
      `  /** ${tensor.dtype} ${formatShape(tensor.shape)} */\n  ${member(tensor.name, tensor.optional)}: ${typeOf(tensor)};`,
  );
  return `{\n${members.join('\n')}\n}`;
}

function featuresType(features: readonly FeatureDocs[]): string {
  if (features.length === 0) return 'Record<string, Nested<number | string>>';
  const members = features.map(({ name, dtype, length = 1, required }) => {
    const element = elementOf(dtype) ?? 'string';
    return `  ${member(name, !required)}: ${length === 1 ? `${element} | ` : ''}${listOf(element)};`;
  });
  return `{\n${members.join('\n')}\n}`;
}

function nested({ shape, shared, misdeclared }: TensorDocs, element: string, oneRow: boolean): string {
  if (shape === undefined || misdeclared) return `Nested<${element}>`;
  return (oneRow && !shared ? shape.slice(1) : shape).reduce(listOf, element);
}

function elementOf(dtype: string): string | undefined {
  if (dtype === 'string') return undefined;
  if (dtype.endsWith('int64')) return 'number | bigint';
  return dtype === 'bool' ? 'boolean' : 'number';
}

function listOf(type: string): string {
  return type.includes('|') && !type.endsWith(']') ? `(${type})[]` : `${type}[]`;
}

function member(name: string, optional: boolean | undefined): string {
  return `${/^[A-Za-z_$][\w$]*$/.test(name) ? name : literal(name)}${optional ? '?' : ''}`;
}

/** A string literal that cannot end a line or a comment either. */
function literal(text: string): string {
  return JSON.stringify(text).replace(
    /[*\u007f-\u009f\u2028\u2029]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

function identifier(text: string): string {
  const words = text.match(/[A-Za-z0-9]+/g) ?? [];
  return words
    .map((word) => word.charAt(0).toUpperCase() + word.slice(1))
    .join('')
    .replace(/^(?=\d|$)/, 'Model');
}
