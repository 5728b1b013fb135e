import {
  curlSnippet,
  MAX_INLINE_CHARACTERS,
  pythonSnippet,
  REQUEST_FILE,
  type ShownCall,
  typeScriptSnippet,
} from '../snippets.ts';
import { card, fill, h, tabs } from './dom.ts';

const SNIPPETS = { curl: curlSnippet, Python: pythonSnippet, TypeScript: typeScriptSnippet } as const;
type Language = keyof typeof SNIPPETS;

/** Kept from one model to the next. */
let language: Language = 'curl';

/** Shows what `call` gives as code, and again at each `refresh`. */
export function codeCard(call: () => ShownCall): { element: HTMLElement; refresh: () => void } {
  const code = h('pre', { className: 'mono code', tabIndex: 0 });
  const save = h('button', { onclick: saveBody }, `Save ${REQUEST_FILE}`);
  const copy = h('button', { onclick: copyCode }, 'Copy');

  function refresh(): void {
    const shown = call();
    const parts = SNIPPETS[language](shown).split(/("(?:[^"\\\n]|\\.)*"|'[^']*')/);
    fill(
      code,
      parts.map((part, at) => (at % 2 === 1 ? h('span', 'string', part) : part)),
    );
    save.hidden = !('json' in shown.body && shown.body.json.length > MAX_INLINE_CHARACTERS);
    copy.textContent = 'Copy';
  }

  function saveBody(): void {
    const { body } = call();
    if ('json' in body) download(REQUEST_FILE, body.json);
  }

  async function copyCode(): Promise<void> {
    // A page that is not on HTTPS or localhost has no clipboard.
    if (navigator.clipboard === undefined) return getSelection()?.selectAllChildren(code);
    await navigator.clipboard.writeText(code.textContent);
    copy.textContent = 'Copied';
  }

  const choose = (name: Language): void => {
    language = name;
    refresh();
  };
  const tools = h('div', 'tools', tabs(Object.keys(SNIPPETS) as Language[], choose, language), save, copy);
  return { element: card('Code', tools, code), refresh };
}

export function download(name: string, json: string): void {
  const href = URL.createObjectURL(new Blob([json], { type: 'application/json' }));
  h('a', { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
