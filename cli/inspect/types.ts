import type {
  FeatureDocs,
  ModelDocs,
  SignatureDocs,
  TensorDocs,
} from '../../contracts/openapi/model-docs.ts';
import { formatShape } from '../../gpu-worker/index.ts';

const BASE64 = '{ b64: string }';
/** The client sends a `Uint8Array` as base64. */
const BYTES = `Uint8Array | ${BASE64}`;
const STRING_INPUTS = {
  image: BYTES,
  audio: BYTES,
  text: 'string',
  json: 'unknown',
  either: `string | ${BYTES}`,
} as const;

/** A TypeScript module with what each signature takes and gives, in the form that the client is typed by. */
export function typesOf(model: ModelDocs): string {
  const taken = new Set<string>();
  const blocks = model.signatures.map((signature) => {
    const stem = identifier(
      signature.name === model.defaultSignature ? model.name : `${model.name} ${signature.name}`,
    );
    let prefix = stem;
    for (let count = 2; taken.has(prefix); count++) prefix = `${stem}${count}`;
    taken.add(prefix);
    return typesOfSignature(prefix, model.name, signature);
  });
  const body = blocks.join('\n\n');
  return [
    `// Written by \`tensorlane inspect --types\` for ${literal(model.name)}, version ${model.version}.`,
    ...(body.includes('Nested<') ? ['type Nested<T> = T | Nested<T>[];'] : []),
    body,
  ].join('\n\n');
}

function typesOfSignature(prefix: string, model: string, signature: SignatureDocs): string {
  const { name, inputs, outputs, features, example, takes } = signature;
  const inRows = example?.form !== 'inputs';
  const input = (tensor: TensorDocs): string =>
    nested(tensor, elementOf(tensor.dtype) ?? STRING_INPUTS[takes ?? 'either'], inRows);
  const output = (tensor: TensorDocs): string =>
    nested(tensor, elementOf(tensor.dtype) ?? stringOutput(tensor), inRows);
  const request = features && inRows ? featuresType(features) : tensorsType(inputs, input);
  const declare = (suffix: string, what: string, type: string): string =>
    `/** ${what} signature ${literal(name)}. */\nexport type ${prefix}${suffix} = ${type};`;

  if (!inRows) {
    return [
      declare('Inputs', 'The `inputs` of', request),
      declare('Outputs', 'The `outputs` of', tensorsType(outputs, output)),
    ].join('\n\n');
  }
  const client = `{\n  ${member(model)}: { instance: ${prefix}Instance; prediction: ${prefix}Prediction };\n}`;
  return [
    declare('Instance', 'One of the `instances` of', request),
    declare('Prediction', 'One of the `predictions` of', tensorsType(outputs, output)),
    declare('Model', 'The type argument of a `TensorlaneClient` that calls', client),
  ].join('\n\n');
}

function stringOutput({ name, holds }: TensorDocs): string {
  if (holds === 'json') return 'unknown';
  return name.endsWith('_bytes') ? BASE64 : 'string';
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

function member(name: string, optional?: boolean): string {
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
