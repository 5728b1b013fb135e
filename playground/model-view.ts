import { messageOf, quote, quoteAll } from '../contracts/errors.ts';
import {
  type DescribedVersion,
  type ModelHealth,
  problemOf,
  whyUnavailable,
} from '../contracts/fleet/model-descriptions.ts';
import { docsPath, type ModelDocs, type SignatureDocs } from '../contracts/openapi/model-docs.ts';
import { hashOf, type ModelAddress } from './address.ts';
import { awaitJson, getText, SignInNeeded } from './api.ts';
import { chatView } from './chat-view.ts';
import { blank, type Child, fill, h, notice, region } from './dom.ts';
import { progress, STARTING, type Stage } from './progress.ts';
import { signatureView } from './signature-view.ts';
import type { CallView, PageContext } from './target.ts';

const LOADING: Stage = ['Loading the model', 'This page carries on by itself.'];

const STATE_WORDS: Partial<Record<DescribedVersion['state'], string>> = {
  failed: 'failed',
  loading: 'loading',
  unloading: 'not served',
  unloaded: 'not served',
};

export interface ModelView {
  readonly elements: Child;
  /** Called when the address or the server's status may have changed. */
  update(address: ModelAddress): void;
}

/** One model: what is wrong with it, a version and a signature to pick, and a call to that signature. */
export function modelView(name: string, context: PageContext & { readonly signal: AbortSignal }): ModelView {
  const chips = region('chips');
  const problems = region('stack');
  const body = region('stack');
  const fault = notice('');
  const versions = picker('Version', (value) => go({ version: value ? Number(value) : undefined }));
  const signatures = picker('Signature', (signature) => go({ signature }));
  let address: ModelAddress = { view: 'models', name };
  /** The version that is shown, once it has been described. */
  let docs: ModelDocs | undefined;
  let describedKey: string | undefined;
  let describing = new AbortController();

  function go(change: Partial<ModelAddress>): void {
    location.hash = hashOf({ ...address, ...change });
  }

  function update(now: ModelAddress): void {
    const model = context.status().models.find((each) => each.name === name);
    const refusal = model ? whyUnavailable(model, now.version) : `There is no model ${quote(name)}.`;
    if (now.version !== address.version || refusal !== undefined) docs = undefined;
    address = now;
    const key = JSON.stringify([now.version, model]);
    if (key !== describedKey) {
      describedKey = key;
      describing.abort();
      if (refusal === undefined) describe();
    }
    if (refusal === undefined) fault.remove();
    else showUnavailable(refusal, model);

    versions.show(model ? versionChoices(model, now.version) : [], String(now.version ?? ''));
    if (refusal !== undefined) signatures.show([], '');
    const facts = docs ? [versions.element.hidden && `version ${docs.version}`, docs.task, docs.format] : [];
    chips.show(facts.join(), () => facts.map((fact) => fact && h('span', 'chip', fact)));
    const others = model ? problemsOf(model).filter((problem) => problem !== refusal) : [];
    const warnings = [...others, ...(docs ? showSignature(docs) : [])];
    problems.show(warnings.join(), () => warnings.map((warning) => notice(warning, 'warning')));
  }

  async function describe(): Promise<void> {
    describing = new AbortController();
    const signal = AbortSignal.any([context.signal, describing.signal]);
    const query = address.version === undefined ? '' : `&version=${address.version}`;
    const waiting = progress();
    const onWait = (): void => waiting.say(context.status().awake ? LOADING : STARTING);
    onWait();
    if (docs === undefined) body.show(waiting, () => h('div', 'card late', waiting.element));
    try {
      docs = await awaitJson<ModelDocs>(`${docsPath(name)}?wake=true${query}`, signal, onWait);
      update(address);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof SignInNeeded) return context.fail(error);
      docs = undefined;
      const again = h('button', { onclick: describe }, 'Try again');
      body.show(error, () => [notice(messageOf(error)), h('div', '', again)]);
    } finally {
      waiting.stop();
    }
  }

  function showUnavailable(refusal: string, model: ModelHealth | undefined): void {
    if (fault.textContent !== refusal) fault.textContent = refusal;
    if (!fault.isConnected) problems.element.before(fault);
    const usual = address.version === undefined ? undefined : model?.defaultVersion;
    const href = hashOf({ ...address, version: undefined });
    const asleep = model !== undefined && !context.status().awake;
    const check = h('button', { type: 'button' }, 'Check again');
    check.onclick = (): void => {
      check.replaceWith(h('span', '', 'A worker is starting, which can take a few minutes.'));
      // The reply only repeats the reason. What the worker finds comes with the server's status.
      getText(`${docsPath(name)}?wake=true`, context.signal).catch(() => {});
    };
    let next: Child = asleep
      ? 'That is what the last worker found. No worker is up now.'
      : 'This page will notice when that changes.';
    if (usual !== undefined) next = h('a', { className: 'link', href }, `Use version ${usual}, the default`);
    body.show(JSON.stringify([usual, href, asleep]), () => {
      const title = `This ${usual === undefined ? 'model' : 'version'} cannot be called`;
      const summary = blank('warning', title, next);
      if (asleep && usual === undefined) summary.append(check);
      return h('div', 'card obstacle', summary);
    });
  }

  /** Returns what to warn of. */
  function showSignature(model: ModelDocs): string[] {
    const names = model.signatures.map((each) => each.name);
    const asked = model.signatures.find((each) => each.name === address.signature);
    const signature = asked ?? model.signatures[0];
    const choices = names.map((each): Choice => [each, each]);
    signatures.show(choices, signature?.name ?? '');
    const view = viewOf(model, signature, context);
    if (view === undefined) {
      body.show(model, () => notice('This model has no signatures.'));
      return [];
    }
    view.aimAt({ version: model.version, pinned: address.version !== undefined });
    body.show(view, () => view.elements);
    if (asked !== undefined || address.signature === undefined || signature === undefined) return [];
    const missing = `Version ${model.version} has no signature ${quote(address.signature)}`;
    return [`${missing}, so this is ${quote(signature.name)}. Its signatures: ${quoteAll(names)}.`];
  }

  const pickers = h('div', 'end tools', versions.element, signatures.element);
  const title = h('div', 'title', h('h1', '', name), chips.element, pickers);
  return { elements: [title, problems.element, body.element], update };
}

/** Every view that has been shown, which keeps its edits, its answer and its running call for the user's return. */
const views = new Map<string, CallView>();

/** Versions that are called in the same way share one view. */
function viewOf(
  model: ModelDocs,
  signature: SignatureDocs | undefined,
  context: PageContext,
): CallView | undefined {
  function keep(way: unknown, create: () => CallView): CallView {
    const key = JSON.stringify([model.name, way]);
    const view = views.get(key) ?? create();
    views.set(key, view);
    return view;
  }
  const [route] = model.openAi ?? [];
  if (route === 'chat' || route === 'completions') return keep(route, () => chatView(model, route, context));
  if (signature === undefined) return undefined;
  const isDefault = signature.name === model.defaultSignature;
  return keep([isDefault, { ...signature, example: undefined }], () =>
    signatureView(model, signature, context),
  );
}

function problemsOf({ reason, versions }: ModelHealth): string[] {
  return [reason, ...versions.map(problemOf)].filter((problem) => problem !== undefined);
}

type Choice = readonly [value: string, text: string];

function versionChoices({ versions, labels, defaultVersion }: ModelHealth, asked?: number): Choice[] {
  if (versions.length < 2 && asked === undefined) return [];
  const choices = versions.map(({ version, state }): Choice => {
    const notes = [...Object.keys(labels).filter((label) => labels[label] === version), STATE_WORDS[state]];
    return [String(version), [String(version), ...notes].filter(Boolean).join(' · ')];
  });
  const isUnknown = asked !== undefined && !versions.some(({ version }) => version === asked);
  if (isUnknown) choices.push([String(asked), String(asked)]);
  return [['', defaultVersion === undefined ? 'Default' : `Default (${defaultVersion})`], ...choices];
}

/** A labelled list that is hidden while there is nothing to choose. It stays in place, and so keeps the focus. */
function picker(
  label: string,
  choose: (value: string) => void,
): { element: HTMLElement; show(choices: readonly Choice[], chosen: string): void } {
  const select = h('select', { ariaLabel: label, onchange: () => choose(select.value) });
  const element = h('label', { className: 'hint', hidden: true }, label, select);
  let shown = '';
  function show(choices: readonly Choice[], chosen: string): void {
    const key = JSON.stringify([choices, chosen]);
    if (key === shown) return;
    shown = key;
    element.hidden = choices.length < 2;
    fill(select, ...choices.map(([value, text]) => h('option', { value, selected: value === chosen }, text)));
  }
  return { element, show };
}
