import type { SignatureDocs } from '../../../../contracts/model-docs.ts';
import type { Answer } from './api.ts';
import { blank, type Child, card, fill, h, notice, tabs } from './dom.ts';
import type { Draft } from './editors.ts';
import { formatJson, parseAnswer } from './json-text.ts';
import { visualise } from './results.ts';

const MAX_SHOWN_CHARACTERS = 100_000;
/** Parsing more than this for a picture would freeze the tab. */
const MAX_PARSED_CHARACTERS = 4_000_000;

export interface ResultCard {
  readonly element: HTMLElement;
  busy(): void;
  waiting(reason: string, cancel: () => void): void;
  answered(answer: Answer, draft: Draft): void;
  failed(reason: string): void;
  clear(): void;
}

export function resultCard(signature: SignatureDocs): ResultCard {
  const tools = h('div', '');
  const body = h('div', { className: 'result', ariaLive: 'polite' });
  const footer = h('footer', 'hint');

  function show(content: Child, foot?: Child): void {
    body.ariaBusy = 'false';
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
    const size = text.length < 1000 ? `${text.length} B` : `${(text.length / 1000).toFixed(1)} kB`;
    const time = h('span', 'timing', `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`);
    show(undefined, [
      time,
      h('span', '', 'round trip'),
      h('span', 'end', version ? `version ${version} · ${size}` : size),
    ]);
    fill(
      tools,
      tabs(visual ? ['View', 'JSON'] : ['JSON'], (name) => fill(body, name === 'View' ? visual : json)),
    );
  }

  const clear = (): void => show(blank('bars', 'No result yet', 'Run the model to see its answer here.'));
  clear();
  return {
    element: card('Result', tools, body, footer),
    busy: () => body.setAttribute('aria-busy', 'true'),
    waiting: (reason, cancel) =>
      show(
        h(
          'div',
          'blank',
          h('i', 'spinner'),
          h('strong', '', 'Waiting for the model'),
          h('span', '', reason),
          h('button', { type: 'button', onclick: cancel }, 'Cancel'),
        ),
      ),
    answered,
    failed: (reason) => show(notice(reason)),
    clear,
  };
}
