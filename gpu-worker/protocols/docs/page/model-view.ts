import { messageOf } from '../../../../contracts/errors.ts';
import {
  type ModelDocs,
  modelPath,
  type SignatureDocs,
  type TensorDocs,
} from '../../../../contracts/model-docs.ts';
import { BASE_URL, hasToken, post, SignInNeeded } from './api.ts';
import { codeCard } from './code-card.ts';
import { type Child, card, fill, h, notice, tabs } from './dom.ts';
import { type Editor, editorsFor } from './editors.ts';
import { resultCard } from './result-card.ts';

/** One model: a signature to pick, a call to fill in, its answer, and the call as code. */
export function modelView(
  model: ModelDocs,
  signal: AbortSignal,
  signIn: (error: SignInNeeded) => void,
): Child {
  const body = h('div', 'stack');
  let shown = new AbortController();
  signal.addEventListener('abort', () => shown.abort());

  function show(index: number): void {
    shown.abort();
    shown = new AbortController();
    const signature = model.signatures[index];
    fill(
      body,
      signature
        ? signatureView(model, signature, shown.signal, signIn)
        : notice('This model has no signatures.'),
    );
  }

  const options = model.signatures.map(({ name }) => h('option', '', name));
  const picker = h('select', { onchange: () => show(picker.selectedIndex) }, options);
  show(0);
  return [
    h(
      'div',
      'title',
      h('h1', '', model.name),
      h('span', 'chip', `version ${model.version}`),
      h('span', 'chip', model.format),
      options.length > 1 && h('label', 'end hint', 'Signature', picker),
    ),
    body,
  ];
}

function signatureView(
  model: ModelDocs,
  signature: SignatureDocs,
  signal: AbortSignal,
  signIn: (error: SignInNeeded) => void,
): Child {
  const path = `${modelPath(model.name)}:predict`;
  const result = resultCard(signature);
  const button = h('button', { className: 'primary', onclick: run }, 'Run');
  const editors = editorsFor({
    signature,
    isDefault: signature.name === model.defaultSignature,
    signal,
    changed,
    run,
  });
  let editor = [...editors.values()][0] as Editor;
  const code = codeCard(() => ({ url: BASE_URL + path, body: editor.draft().shown, withToken: hasToken() }));
  let running = new AbortController();
  signal.addEventListener('abort', () => running.abort());

  function changed(): void {
    button.disabled = editor.draft().outgoing === undefined;
    code.refresh();
  }

  async function run(): Promise<void> {
    const draft = editor.draft();
    if (draft.outgoing === undefined) return;
    running.abort();
    const mine = new AbortController();
    running = mine;
    const cancel = (): void => {
      mine.abort();
      result.clear();
    };
    result.busy();
    try {
      result.answered(
        await post(path, draft.outgoing, mine.signal, (reason) => result.waiting(reason, cancel)),
        draft,
      );
    } catch (error) {
      if (error instanceof SignInNeeded) signIn(error);
      else if (!mine.signal.aborted) result.failed(messageOf(error));
    }
  }

  const slot = h('div', 'slot');
  slot.onkeydown = (event): void => {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) run();
  };
  const modes = tabs([...editors.keys()], (name) => {
    editor = editors.get(name) as Editor;
    fill(slot, editor.element);
    changed();
  });
  const input = card(
    'Input',
    modes,
    slot,
    h('footer', '', h('span', 'hint', hintFor(signature)), h('span', 'end', button)),
  );
  return [
    signature.problem && notice(signature.problem),
    h('div', 'pair', input, result.element),
    code.element,
    tensorsCard(signature),
  ];
}

function hintFor({ stateful, inputs, name }: SignatureDocs): string {
  if (stateful) return "Running this changes the model's state.";
  const takesPixels = !name.startsWith('raw') && inputs.some(({ shape }) => shape?.length === 4);
  return takesPixels ? 'To drop pictures here, add "image:" to model.yaml.' : '';
}

function tensorsCard({ inputs, outputs, features }: SignatureDocs): HTMLElement {
  const row = ({ name, dtype, shape, optional }: TensorDocs): HTMLElement =>
    h(
      'li',
      'mono',
      h('bdi', '', name),
      optional && h('span', 'chip', 'optional'),
      h('span', 'end hint', `${dtype} ${shape ? `[${shape.join(', ')}]` : 'of any shape'}`),
    );
  const list = (title: string, tensors: readonly TensorDocs[]): HTMLElement =>
    card(
      title,
      undefined,
      h('ul', 'tensors', tensors.length > 0 ? tensors.map(row) : h('li', 'hint', 'Nothing')),
    );
  const parsed = features?.map(({ name, dtype, length = -1, required }) => ({
    name,
    dtype,
    shape: [length],
    optional: !required || undefined,
  }));
  return h(
    'div',
    'pair',
    parsed?.length ? list('Takes these tf.Example features', parsed) : list('Takes', inputs),
    list('Gives', outputs),
  );
}
