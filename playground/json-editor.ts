/** The editor for any signature: a request's body as text. */
import { fill, h } from './dom.ts';
import { type Draft, type Editor, type EditorContext, instancesDraft, jsonDraft } from './editor.ts';
import { findJsonError, type JsonError } from './json-errors.ts';
import { formatJson } from './json-text.ts';

/** Longer text is checked only once the server has refused it, and not at every key. */
const MAX_CHECKED_CHARACTERS = 100_000;

/** It starts from the signature's example. The line of its first error is marked. */
export function jsonEditor(context: EditorContext): Editor {
  const { signature, isDefault, changed } = context;
  const example = signature.example?.body ?? String(instancesDraft(context, []).body);
  const named = signature.takes === 'json' ? [] : [...signature.inputs, ...(signature.features ?? [])];
  const expected = { inputNames: named.map(({ name }) => name), signatureName: signature.name, isDefault };
  const laidOut = formatJson(example);
  const area = h('textarea', { className: 'mono', ariaLabel: 'Request body', spellcheck: false });
  area.value = laidOut;
  // A textarea cannot style a part of its text, so an unseen copy lies behind it and carries the mark.
  const backdrop = h('div', { className: 'mono backdrop', ariaHidden: 'true' });
  const message = h('p', { className: 'mistake', role: 'status' });
  const reset = h('button', { hidden: true, onclick: restore }, 'Reset');
  area.onscroll = (): void => backdrop.scrollTo(0, area.scrollTop);
  area.oninput = edited;

  function edited(): void {
    mark(area.value.length > MAX_CHECKED_CHARACTERS ? undefined : findJsonError(area.value, expected));
    reset.hidden = area.value === laidOut;
    changed();
  }

  function restore(): void {
    area.value = laidOut;
    area.focus();
    edited();
  }

  function mark(error: JsonError | undefined): void {
    area.ariaInvalid = String(error !== undefined);
    if (error === undefined) {
      fill(backdrop);
      fill(message);
      return;
    }
    const { start, end } = error;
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
    const place = h('button', { className: 'link', onclick: goThere }, lineOf(area.value, error));
    fill(message, place, `: ${error.message}`);
  }

  function explain({ body }: Draft, refusal: string): string | undefined {
    const error = findJsonError(String(body), expected);
    if (error === undefined) return undefined;
    if (body === area.value) mark(error);
    const found = `${lineOf(String(body), error)}: ${error.message}`;
    // The server places a syntax error by its byte offset, which is no help here.
    return error.kind === 'syntax' ? found : `${found}\n\n${refusal}`;
  }

  return {
    element: h('div', 'editor', h('div', 'marked', backdrop, area), message),
    tools: reset,
    // While it is untouched, the code shows it without the line breaks.
    draft: () => jsonDraft(area.value === laidOut ? example : area.value),
    explain,
  };
}

function lineOf(text: string, { start }: JsonError): string {
  return `Line ${text.slice(0, start).split('\n').length}`;
}
