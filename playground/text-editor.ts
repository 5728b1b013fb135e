/** The editor for a model that takes text: a box for each input, which starts with a text that suits the model's task. */
import type { SignatureDocs, TensorDocs } from '../contracts/openapi/model-docs.ts';
import { taskOf } from '../contracts/tasks.ts';
import { h } from './dom.ts';
import { type Draft, type Editor, type EditorContext, instancesDraft } from './editor.ts';
import { parseAnswer } from './json-text.ts';

const QUESTION = 'How long does delivery take?';
const ANSWER = 'Most orders arrive within three days.';
const UNRELATED = ['You can return shoes for free.', 'The oven should be very hot.'];

/** By task, what each required input starts with. */
const SAMPLES: Readonly<Record<string, readonly string[]>> = {
  'feature-extraction': [[QUESTION, ANSWER, ...UNRELATED].join('\n')],
  'text-ranking': [QUESTION, [...UNRELATED, ANSWER].join('\n')],
  'text-classification': ['The shoes came early, and they fit perfectly.'],
  'token-classification': ['Maria Silva left Lisbon last spring to work for Siemens in Munich.'],
  'question-answering': [QUESTION, `${UNRELATED[0]} ${ANSWER}`],
  'zero-shot-classification': [QUESTION, 'shipping\nrefunds\ncooking'],
};

export function textEditor(context: EditorContext): Editor {
  const { signature } = context;
  const task = taskOf(signature);
  const required = signature.inputs.filter(({ optional }) => !optional);
  const ranks = task === 'text-ranking';
  const compares = required.length === 1 && signature.gives?.join() === 'embedding';
  const starts = SAMPLES[task ?? ''] ?? exampleTexts(signature, required);

  const fields = signature.inputs.map((input) => {
    const at = required.indexOf(input);
    const isList = (input.shape?.length ?? 1) > 1;
    const label = (ranks && ['Query', 'Documents'][at]) || input.name;
    const common = { ariaLabel: label, oninput: context.changed };
    const box = input.optional
      ? h('input', { ...common, placeholder: 'optional' })
      : h('textarea', { ...common, value: starts[at] ?? '' });
    const caption =
      signature.inputs.length > 1 && `${label}${isList || (ranks && at === 1) ? ', one a line' : ''}`;
    const isShort = input.optional || (required.length > 1 && at === 0);
    const element = h('label', isShort ? 'field short' : 'field', caption && h('span', 'hint', caption), box);
    return { input, isList, box, element };
  });
  // The last required input is the one with the documents, or with the passage that holds an answer.
  const main = fields.findLast(({ input, isList }) => !input.optional && !isList) ?? fields[0];

  function draft(): Draft {
    const whole = main?.box.value ?? '';
    const texts = (ranks || compares) && linesOf(whole).length > 0 ? linesOf(whole) : [whole];
    const given = fields.filter(({ input, box }) => !input.optional || box.value !== '');
    const instanceOf = (text: string): unknown => {
      const entries = given.map((field) => {
        const { input, isList, box } = field;
        return [input.name, isList ? linesOf(box.value) : field === main ? text : box.value];
      });
      return entries.length === 1 ? entries[0]?.[1] : Object.fromEntries(entries);
    };
    return { ...instancesDraft(context, texts.map(instanceOf)), texts };
  }
  const hint = compares && h('p', 'hint', 'One text a line. Each is compared with the first.');
  const elements = fields.map(({ element }) => element);
  return { element: h('div', 'editor', elements, hint), draft };
}

function linesOf(text: string): string[] {
  return text.split('\n').filter((line) => line.trim() !== '');
}

/** The worker's own example knows such things as a model's mask token. */
function exampleTexts({ example }: SignatureDocs, inputs: readonly TensorDocs[]): string[] {
  const instance: unknown = example && Object(parseAnswer(example.body)).instances?.[0];
  return inputs.map(({ name }, at) => {
    const value = typeof instance === 'string' ? instance : Object(instance)[name];
    return typeof value === 'string' ? value : ([QUESTION, ANSWER][at] ?? '');
  });
}
