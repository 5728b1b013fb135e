import { formatBytes, messageOf } from '../contracts/errors.ts';
import {
  type ModelDocs,
  modelPath,
  type SignatureDocs,
  type TensorDocs,
  takesRawBody,
} from '../contracts/openapi/model-docs.ts';
import { BadRequest, type Call, post, SignInNeeded } from './api.ts';
import { CodeCard } from './code-card.ts';
import { card, fill, h, notice, tabs } from './dom.ts';
import type { Draft, Editor, EditorContext } from './editor.ts';
import { fileEditor } from './file-editor.ts';
import { jsonEditor } from './json-editor.ts';
import { STARTING, type Stage } from './progress.ts';
import { ResultCard } from './result-card.ts';
import { type CallView, type PageContext, type Target, waitFor } from './target.ts';
import { textEditor } from './text-editor.ts';

/** A call to fill in, its answer, and the call as code. */
export function signatureView(model: ModelDocs, signature: SignatureDocs, context: PageContext): CallView {
  const result = new ResultCard(signature);
  const code = new CodeCard();
  const button = h('button', { className: 'primary', onclick: run }, 'Run');
  const isDefault = signature.name === model.defaultSignature;
  const editors = editorsFor({ signature, isDefault, changed, run });
  let editor = [...editors.values()][0] as Editor;
  let target: Target = { version: model.version, pinned: false };
  let running: AbortController | undefined;
  /** What the shown result is the result of. */
  let sent: { readonly body: Draft['body']; readonly version: number } | undefined;

  function callOf({ body, contentType, query = '' }: Draft): Call {
    const path = `${modelPath(model.name)}${target.pinned ? `/versions/${target.version}` : ''}:predict${query}`;
    const blob = new Blob([body ?? ''], { type: contentType });
    return { path, body: blob, uploads: blob.size > context.status().maxBodyBytes };
  }

  function changed(): void {
    const draft = editor.draft();
    button.disabled = draft.body === undefined;
    code.show(callOf(draft), draft.body);
    if (sent === undefined) result.markStale(undefined);
    else if (sent.body !== draft.body) result.markStale('The input has changed.');
    else result.markStale(sent.version === target.version ? undefined : 'Another version gave this.');
  }

  async function run(): Promise<void> {
    const [source, draft, { version }] = [editor, editor.draft(), target];
    if (draft.body === undefined) return;
    const call = callOf(draft);
    running?.abort();
    running = new AbortController();
    const { signal } = running;
    const asleep = !context.status().awake;
    const sending: Stage = call.uploads
      ? [`Uploading ${formatBytes(call.body.size)}`, 'A request this large goes through the bucket.']
      : ['Running', ''];
    const say = result.start(asleep && !call.uploads ? STARTING : sending, cancel);
    sent = { body: draft.body, version };
    changed();

    try {
      const answer = await post(call, signal, waitFor(model.name, target, { context, signal, say }));
      if (!signal.aborted) result.answered(answer, draft);
    } catch (error) {
      if (signal.aborted) return;
      const reason = messageOf(error);
      result.failed((error instanceof BadRequest && source.explain?.(draft, reason)) || reason);
      if (error instanceof SignInNeeded) context.fail(error);
    }
    if (!signal.aborted) running = undefined;
  }

  function cancel(): void {
    if (running === undefined) return;
    running.abort();
    running = sent = undefined;
    result.cancelled();
    changed();
    if (!slot.contains(document.activeElement)) button.focus();
  }

  const slot = h('div', 'slot');
  const tools = h('span', '');
  const modes = tabs([...editors.keys()], (name) => {
    editor = editors.get(name) as Editor;
    fill(slot, editor.element);
    fill(tools, editor.tools);
    changed();
  });
  const hint = h('span', 'hint', hintFor(signature));
  const footer = h('footer', '', hint, h('span', 'end tools', tools, button));
  const pair = h('div', 'pair', card('Input', modes, slot, footer), result.element);
  pair.onkeydown = (event): void => {
    if (event.key === 'Escape') cancel();
    if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  };
  return {
    elements: [signature.problem && notice(signature.problem), pair, code.element, tensorsCard(signature)],
    aimAt(now: Target): void {
      if (now.version === target.version && now.pinned === target.pinned) return;
      target = now;
      changed();
    },
  };
}

/** The ways to fill in a call to this signature, the handiest first. */
function editorsFor(context: EditorContext): Map<string, Editor> {
  const { signature } = context;
  const { takes, inputs } = signature;
  const editors = new Map<string, Editor>();
  if (takes === 'image' && takesRawBody(signature)) editors.set('Image', fileEditor('image', context));
  if (takes === 'audio' && takesRawBody(signature)) editors.set('Audio', fileEditor('audio', context));
  if (takes === 'text' && inputs.every(({ dtype }) => dtype === 'string'))
    editors.set('Text', textEditor(context));
  editors.set('JSON', jsonEditor(context));
  // Code that takes any JSON gets a raw body as bytes.
  return takes === 'json' ? editors.set('Image', fileEditor('image', context)) : editors;
}

function hintFor({ stateful, inputs, name }: SignatureDocs): string {
  if (stateful) return "Running this changes the model's state.";
  const takesPixels = !name.startsWith('raw') && inputs.some(({ shape }) => shape?.length === 4);
  return takesPixels ? 'To drop images here, add "image:" to model.yaml.' : '';
}

function tensorsCard({ inputs, outputs, features }: SignatureDocs): HTMLElement {
  const row = ({ name, dtype, shape, optional }: TensorDocs): HTMLElement => {
    const type = h('span', 'end hint', `${dtype} ${shape ? `[${shape.join(', ')}]` : 'of any shape'}`);
    return h('li', 'mono', h('bdi', '', name), optional && h('span', 'chip', 'optional'), type);
  };
  const list = (title: string, tensors: readonly TensorDocs[]): HTMLElement => {
    const rows = tensors.length > 0 ? tensors.map(row) : h('li', 'hint', 'Nothing');
    return card(title, undefined, h('ul', 'tensors', rows));
  };
  const parsed = features?.map(({ name, dtype, length = -1, required }) => ({
    name,
    dtype,
    shape: [length],
    optional: !required || undefined,
  }));
  const takes = parsed?.length ? list('Takes these tf.Example features', parsed) : list('Takes', inputs);
  return h('div', 'pair', takes, list('Gives', outputs));
}
