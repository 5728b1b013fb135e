import { formatBytes } from '../contracts/errors.ts';
import type { SignatureDocs } from '../contracts/openapi/model-docs.ts';
import type { Answer } from './api.ts';
import { blank, type Child, card, fill, h, notice, tabs } from './dom.ts';
import type { Draft } from './editor.ts';
import { formatJson, parseAnswer } from './json-text.ts';
import { type Progress, progress, type Stage } from './progress.ts';
import { visualise } from './results.ts';

const MAX_SHOWN_CHARACTERS = 100_000;
/** Parsing more than this for a chart would freeze the tab. */
const MAX_PARSED_CHARACTERS = 4_000_000;
/** A quicker call shows no spinner, which would only flicker. */
const SPINNER_DELAY_MS = 200;

const HOW_TO_START = 'Run the model to see its answer here.';

export class ResultCard {
  private readonly tools = h('div', '');
  private readonly body = h('div', { className: 'result', ariaLive: 'polite' });
  private readonly footer = h('footer', 'hint');
  private readonly stale = h('p', { className: 'notice warning stale', role: 'status', hidden: true });
  readonly element = card('Result', this.tools, this.stale, this.body, this.footer);
  private running?: { readonly progress: Progress; readonly timer: number };
  private whyStale?: string;

  constructor(private readonly signature: SignatureDocs) {
    this.show(blank('bars', 'No result yet', HOW_TO_START));
  }

  /** Shows that a call is under way, until one of the next three ends it. Returns what tells of its next stage. */
  start(stage: Stage, cancel: () => void): (stage: Stage) => void {
    this.stop();
    const shown = progress(h('button', { type: 'button', onclick: cancel }, 'Cancel'));
    shown.say(stage);
    const timer = window.setTimeout(() => this.show(shown.element), SPINNER_DELAY_MS);
    this.running = { progress: shown, timer };
    return shown.say;
  }

  answered({ text, milliseconds, version }: Answer, draft: Draft): void {
    const cut = text.length > MAX_SHOWN_CHARACTERS ? ' …' : '';
    const laidOut = formatJson(text.slice(0, MAX_SHOWN_CHARACTERS)) + cut;
    const json = h('pre', { className: 'mono', tabIndex: 0 }, laidOut);
    const visual =
      text.length <= MAX_PARSED_CHARACTERS && visualise(this.signature, parseAnswer(text), draft);
    const size = formatBytes(new Blob([text]).size);
    const time = h('span', 'timing', `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`);
    const facts = h('span', 'end', version ? `version ${version} · ${size}` : size);
    this.end(undefined, [time, h('span', '', 'round trip'), facts]);
    const choose = (name: string): void => void fill(this.body, name === 'View' ? visual : json);
    fill(this.tools, tabs(visual ? ['View', 'JSON'] : ['JSON'], choose));
  }

  failed(reason: string): void {
    this.end(notice(reason));
  }

  cancelled(): void {
    this.end(blank('bars', 'Cancelled', HOW_TO_START));
  }

  /** Says why the result is not that of the call as it stands, or with nothing, that it is. */
  markStale(why: string | undefined): void {
    this.whyStale = why;
    this.stale.hidden = why === undefined || this.running !== undefined;
    const text = this.stale.hidden ? '' : `Out of date. ${why} Run it again.`;
    if (this.stale.textContent !== text) this.stale.textContent = text;
  }

  private stop(): void {
    this.running?.progress.stop();
    clearTimeout(this.running?.timer);
    this.running = undefined;
  }

  private end(content: Child, foot?: Child): void {
    this.stop();
    this.show(content, foot);
    this.markStale(this.whyStale);
  }

  private show(content: Child, foot?: Child): void {
    fill(this.tools);
    fill(this.body, content);
    fill(this.footer, foot);
  }
}
