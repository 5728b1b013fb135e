import {
  type ModelDocs,
  modelPath,
  type SignatureDocs,
  type TensorDocs,
} from '../../contracts/openapi/model-docs.ts';
import { curlSnippet, exampleFileOf, shellWord } from '../../contracts/openapi/snippets.ts';
import { formatShape } from '../../gpu-worker/index.ts';
import { printable, table } from '../terminal/output.ts';

/** A longer request would fill the terminal, so a command that pipes it is shown instead. */
const MAX_PRINTED_CHARACTERS = 400;

export interface Place {
  /** How the command line named the model, quoted for a shell. */
  readonly words: string;
  /** Where the API is, or will be once the model is served. */
  readonly baseUrl: string;
  /** What to do next. */
  readonly note: string;
}

/** What `tensorlane inspect` shows a person. */
export function reportOf(model: ModelDocs, place: Place): string {
  const tags = model.tags.length > 0 ? `, tags ${model.tags.join(', ')}` : '';
  const lines = [
    `${model.name}, version ${model.version} (${model.format}${tags})`,
    ...model.signatures.flatMap((signature) => [
      '',
      ...tensorsOf(signature, signature.name === model.defaultSignature),
      ...callsOf(model, signature, place).map((line) => `  ${line}`),
    ]),
    '',
    place.note,
  ];
  // Names come from the model's files, and must not steer the terminal.
  return lines.map(printable).join('\n');
}

function tensorsOf(signature: SignatureDocs, isDefault: boolean): string[] {
  const { name, inputs, outputs, features = [], stateful, takes } = signature;
  const rows = [
    ...inputs.map((input) => rowOf('input', takes === 'json' ? { ...input, holds: takes } : input)),
    ...features.map(({ name, dtype, length = -1, required }) =>
      rowOf('feature', { name, dtype, shape: [length], optional: !required || undefined }),
    ),
    ...outputs.map((output) => rowOf('output', output)),
  ];
  return [
    `Signature ${name}${isDefault ? ' (default)' : ''}${stateful ? ' (uses state, so its request has not been tried)' : ''}`,
    ...table(rows)
      .split('\n')
      .map((line) => line && `  ${line}`),
  ];
}

function rowOf(
  role: string,
  { name, dtype, shape, optional, shared, misdeclared, holds }: TensorDocs,
): string[] {
  const notes = [
    holds === 'json' && 'any JSON value',
    optional && 'optional',
    shared && 'one value for all instances',
    misdeclared && 'as declared; the example differs',
  ];
  return [role, name, dtype, formatShape(shape), notes.filter(Boolean).join('; ')];
}

function callsOf(model: ModelDocs, signature: SignatureDocs, { words, baseUrl }: Place): string[] {
  const { name, example, problem, takes } = signature;
  const isDefault = name === model.defaultSignature;
  const path = `${modelPath(model.name)}:predict`;
  if (example === undefined) return [`No example. ${problem}`];
  const request = `tensorlane inspect ${words}${isDefault ? '' : ` --signature ${shellWord(name)}`} --request`;
  const json =
    example.body.length > MAX_PRINTED_CHARACTERS
      ? `${request} \\\n  | curl ${shellWord(baseUrl + path)} --data-binary @-`
      : curlSnippet({ baseUrl, path, body: { json: example.body } });
  const lines = [...json.split('\n'), ...(example.reply === undefined ? [] : [`# ${example.reply}`])];
  const file = isDefault ? exampleFileOf(signature) : undefined;
  if (file === undefined) return lines;
  const own = `# Or, with ${takes === 'image' ? 'an image' : 'a recording'} of your own.`;
  return [...lines, own, ...curlSnippet({ baseUrl, path, body: file }).split('\n')];
}
