import { formatBytes, messageOf } from '../contracts/errors.ts';
import { whyUnavailable } from '../contracts/fleet/model-descriptions.ts';
import {
  type ModelDocs,
  modelPath,
  type SignatureDocs,
  type TensorDocs,
} from '../contracts/openapi/model-docs.ts';
import { BadRequest, type Call, getStatus, post, type ServerStatus, SignInNeeded } from './api.ts';
import { CodeCard } from './code-card.ts';
import { type Child, card, fill, h, notice, tabs } from './dom.ts';
import { type Draft, type Editor, editorsFor } from './editors.ts';
import { STARTING, type Stage } from './progress.ts';
import { ResultCard } from './result-card.ts';

export interface PageContext {
  /** The latest that the page has heard. */
  status(): ServerStatus;
  /** For an error that concerns the whole page. */
  fail(error: unknown): void;
}

export interface Target {
  readonly version: number;
  /** Whether calls name the version, and do not just get it by default. */
  readonly pinned: boolean;
}

export interface SignatureView {
  readonly elements: Child;
  aimAt(target: Target): void;
}

/** Every view that has been shown, which keeps its edits, its answer and its running call for the user's return. */
const views = new Map<string, SignatureView>();

/** A call to fill in, its answer, and the call as code. Versions that have the same signature share one view. */
export function signatureView(model: ModelDocs, signature: SignatureDocs, page: PageContext): SignatureView {
  const isDefault = signature.name === model.defaultSignature;
  const key = JSON.stringify([model.name, isDefault, { ...signature, example: undefined }]);
  const view = views.get(key) ?? createView(model, signature, page);
  views.set(key, view);
  return view;
}

function createView(model: ModelDocs, signature: SignatureDocs, context: PageContext): SignatureView {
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
    const [source, draft, { version, pinned }] = [editor, editor.draft(), target];
    if (draft.body === undefined) return;
    const call = callOf(draft);
    running?.abort();
    running = new AbortController();
    const { signal } = running;
    let asleep = !context.status().awake;
    const sending: Stage = call.uploads
      ? [`Uploading ${formatBytes(call.body.size)}`, 'A request this large goes through the bucket.']
      : ['Running', ''];
    const say = result.start(asleep && !call.uploads ? STARTING : sending, cancel);
    sent = { body: draft.body, version };
    changed();

    async function onWait(reason?: string): Promise<void> {
      const { awake, models } = await getStatus(signal).catch(context.status);
      const health = models.find(({ name }) => name === model.name);
      // A model that is broken says "not now" as one that is loading does, but waiting for it is no use.
      const refusal = health && whyUnavailable(health, pinned ? version : undefined);
      if (refusal) throw new Error(refusal);
      asleep ||= !awake;
      say(asleep ? STARTING : ['Waiting for the model', reason ?? 'The request is queued.']);
    }

    try {
      const answer = await post(call, signal, onWait);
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
