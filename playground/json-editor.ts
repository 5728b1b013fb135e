import { fill, h } from './dom.ts';
import type { Draft, Editor } from './editors.ts';
import { type Expected, findMistake, type Mistake } from './json-mistakes.ts';
import { formatJson } from './json-text.ts';

/** Longer text is checked only once the server has refused it, and not at every key. */
const MAX_CHECKED_CHARACTERS = 100_000;

export function jsonDraft(body: string): Draft {
  return { body, contentType: 'application/json' };
}

/** A request body as text, starting from `example`. The line of its first mistake is marked. */
export function jsonEditor(example: string, expected: Expected, changed: () => void): Editor {
  const laidOut = formatJson(example);
  const area = h('textarea', {
    className: 'mono',
    value: laidOut,
    ariaLabel: 'Request body',
    spellcheck: false,
  });
  // A textarea cannot style a part of its text, so an unseen copy lies behind it and carries the mark.
  const backdrop = h('div', { className: 'mono backdrop', ariaHidden: 'true' });
  const message = h('p', { className: 'mistake', role: 'status' });
  const reset = h('button', { hidden: true, onclick: restore }, 'Reset');
  area.onscroll = (): void => backdrop.scrollTo(0, area.scrollTop);
  area.oninput = edited;

  function edited(): void {
    mark(area.value.length > MAX_CHECKED_CHARACTERS ? undefined : findMistake(area.value, expected));
    reset.hidden = area.value === laidOut;
    changed();
  }

  function restore(): void {
    area.value = laidOut;
    area.focus();
    edited();
  }

  function mark(mistake: Mistake | undefined): void {
    area.ariaInvalid = String(mistake !== undefined);
    if (mistake === undefined) {
      fill(backdrop);
      fill(message);
      return;
    }
    const { start, end } = mistake;
    const before = area.value.slice(0, start);
    const lineStart = before.lastIndexOf('\n') + 1;
    const lineEnd = `${area.value}\n`.indexOf('\n', end);
    const piece = (from: number, to?: number): string => area.value.slice(from, to);
    const line = h('mark', '', piece(lineStart, start), h('u', '', piece(start, end)), piece(end, lineEnd));
    fill(backdrop, piece(0, lineStart), line, `${piece(lineEnd + 1)}\n`).scrollTo(0, area.scrollTop);
    const goThere = (): void => {
      area.setSelectionRange(start, end);
      area.focus();
      area.scrollTo(0, line.offsetTop - area.clientHeight / 2);
    };
    const place = h('button', { className: 'link', onclick: goThere }, lineOf(area.value, mistake));
    fill(message, place, `: ${mistake.message}`);
  }

  function explain({ body }: Draft, refusal: string): string | undefined {
    const mistake = findMistake(String(body), expected);
    if (mistake === undefined) return undefined;
    if (body === area.value) mark(mistake);
    const found = `${lineOf(String(body), mistake)}: ${mistake.message}`;
    // The server places a syntax error by its byte offset, which is no help here.
    return mistake.kind === 'syntax' ? found : `${found}\n\n${refusal}`;
  }

  return {
    element: h('div', 'editor', h('div', 'marked', backdrop, area), message),
    tools: reset,
    // While it is untouched, the code shows it without the line breaks.
    draft: () => jsonDraft(area.value === laidOut ? example : area.value),
    explain,
  };
}

function lineOf(text: string, { start }: Mistake): string {
  return `Line ${text.slice(0, start).split('\n').length}`;
}
