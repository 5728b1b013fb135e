import {
  type ModelDocs,
  type SignatureDocs,
  type TensorDocs,
  takesRawBody,
} from '../../contracts/model-docs.ts';
import { curlSnippet, MAX_INLINE_CHARACTERS, shellWord } from '../../gpu-worker/protocols/docs/snippets.ts';
import { formatShape } from '../../gpu-worker/tensor/tensor.ts';

export interface Place {
  /** How the command line named the model, as one shell word. */
  readonly word: string;
  /** Where `:predict` is, or will be once the model is served. */
  readonly url: string;
}

/** What `tensorlane inspect` shows a person. */
export function reportOf(model: ModelDocs, place: Place): string {
  const tags = model.tags.length > 0 ? `, tags ${model.tags.join(', ')}` : '';
  const lines = [
    `${model.name}, version ${model.version} (${model.format}${tags})`,
    ...model.signatures.flatMap((signature) => [
      '',
      ...linesOf(signature, signature.name === model.defaultSignature, place),
    ]),
    '',
    `Serve it with: tensorlane serve ${place.word}`,
  ];
  // Names come from the model's files, and must not steer the terminal.
  return lines
    .map((line) =>
      line.replace(/\p{Cc}/gu, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`),
    )
    .join('\n');
}

function linesOf(signature: SignatureDocs, isDefault: boolean, place: Place): string[] {
  const { name, inputs, outputs, features = [], stateful } = signature;
  const rows = [
    ...inputs.map((input) => rowOf('input', input)),
    ...features.map(({ name, dtype, length = -1, required }) =>
      rowOf('feature', { name, dtype, shape: [length], optional: !required || undefined }),
    ),
    ...outputs.map((output) => rowOf('output', output)),
  ];
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0))) ?? [];
  return [
    `Signature ${name}${isDefault ? ' (default)' : ''}${stateful ? ' (uses state, so its request has not been tried)' : ''}`,
    ...rows.map((row) =>
      `  ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  ')}`.trimEnd(),
    ),
    '',
    ...callsOf(signature, isDefault, place).map((line) => `  ${line}`),
  ];
}

function rowOf(role: string, { name, dtype, shape, optional, shared, misdeclared }: TensorDocs): string[] {
  const notes = [
    optional && 'optional',
    shared && 'one value for all instances',
    misdeclared && 'as declared; the example differs',
  ];
  return [role, name, dtype, formatShape(shape), notes.filter(Boolean).join('; ')];
}

function callsOf(signature: SignatureDocs, isDefault: boolean, { word, url }: Place): string[] {
  const { name, example, problem, takes } = signature;
  if (example === undefined) return [`No example. ${problem}`];
  const request = `tensorlane inspect ${word}${isDefault ? '' : ` --signature ${shellWord(name)}`} --request`;
  const json =
    example.body.length > MAX_INLINE_CHARACTERS
      ? `${request} \\\n  | curl ${shellWord(url)} --data-binary @-`
      : curlSnippet({ url, body: { json: example.body } });
  const picture = isDefault && takes === 'image' && takesRawBody(signature);
  return [
    ...json.split('\n'),
    ...(example.reply === undefined ? [] : [`# ${example.reply}`]),
    ...(picture
      ? [
          '# Or, with a picture of your own:',
          ...curlSnippet({ url, body: { file: 'photo.jpg', contentType: 'image/jpeg' } }).split('\n'),
        ]
      : []),
  ];
}
