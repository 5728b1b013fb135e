import { formatBytes } from '../contracts/errors.ts';
import type { SignatureDocs } from '../contracts/openapi/model-docs.ts';
import type { Answer } from './api.ts';
import { blank, type Child, card, fill, h, notice, tabs } from './dom.ts';
import type { Draft } from './editors.ts';
import { formatJson, parseAnswer } from './json-text.ts';
import { type Progress, progress, type Stage } from './progress.ts';
import { visualise } from './results.ts';

const MAX_SHOWN_CHARACTERS = 100_000;
/** Parsing more than this for a chart would freeze the tab. */
const MAX_PARSED_CHARACTERS = 4_000_000;
/** A quicker call shows no spinner, which would only flicker. */
const SPINNER_DELAY_MS = 200;

export interface ResultCard {
  readonly element: HTMLElement;
  /** Shows that a call is under way, until one of the next three ends it. Returns what tells of its next stage. */
  start(stage: Stage, cancel: () => void): (stage: Stage) => void;
  answered(answer: Answer, draft: Draft): void;
  failed(reason: string): void;
  cancelled(): void;
  /** Says why the result is not that of the call as it stands, or with nothing, that it is. */
  markStale(why: string | undefined): void;
}

export function resultCard(signature: SignatureDocs): ResultCard {
  const tools = h('div', '');
  const body = h('div', { className: 'result', ariaLive: 'polite' });
  const footer = h('footer', 'hint');
  const stale = h('p', { className: 'notice warning stale', role: 'status', hidden: true });
  let running: { readonly progress: Progress; readonly timer: number } | undefined;
  let whyStale: string | undefined;

  function markStale(why: string | undefined): void {
    whyStale = why;
    stale.hidden = why === undefined || running !== undefined;
    const text = stale.hidden ? '' : `Out of date. ${why} Run it again.`;
    if (stale.textContent !== text) stale.textContent = text;
  }

  function start(stage: Stage, cancel: () => void): (stage: Stage) => void {
    stop();
    const shown = progress(h('button', { type: 'button', onclick: cancel }, 'Cancel'));
    shown.say(stage);
    running = { progress: shown, timer: window.setTimeout(() => show(shown.element), SPINNER_DELAY_MS) };
    return shown.say;
  }

  function stop(): void {
    running?.progress.stop();
    clearTimeout(running?.timer);
    running = undefined;
  }

  function end(content: Child, foot?: Child): void {
    stop();
    show(content, foot);
    markStale(whyStale);
  }

  function show(content: Child, foot?: Child): void {
    fill(tools);
    fill(body, content);
    fill(footer, foot);
  }

  function answered({ text, milliseconds, version }: Answer, draft: Draft): void {
    const cut = text.length > MAX_SHOWN_CHARACTERS ? ' …' : '';
    const json = h(
      'pre',
      { className: 'mono', tabIndex: 0 },
      formatJson(text.slice(0, MAX_SHOWN_CHARACTERS)) + cut,
    );
    const visual =
      text.length > MAX_PARSED_CHARACTERS ? undefined : visualise(signature, parseAnswer(text), draft);
    const size = formatBytes(new Blob([text]).size);
    const time = h('span', 'timing', `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`);
    end(undefined, [
      time,
      h('span', '', 'round trip'),
      h('span', 'end', version ? `version ${version} · ${size}` : size),
    ]);
    fill(
      tools,
      tabs(visual ? ['View', 'JSON'] : ['JSON'], (name) => fill(body, name === 'View' ? visual : json)),
    );
  }

  show(blank('bars', 'No result yet', 'Run the model to see its answer here.'));
  return {
    element: card('Result', tools, stale, body, footer),
    start,
    answered,
    failed: (reason) => end(notice(reason)),
    cancelled: () => end(blank('bars', 'Cancelled', 'Run the model to see its answer here.')),
    markStale,
  };
}
