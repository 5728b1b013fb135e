import {
  curlSnippet,
  fileOf,
  pythonSnippet,
  type ShownCall,
  typeScriptSnippet,
} from '../contracts/openapi/snippets.ts';
import { BASE_URL, type Call, hasToken } from './api.ts';
import { card, download, fill, h, tabs } from './dom.ts';
import type { Draft } from './editors.ts';

const SNIPPETS = { curl: curlSnippet, Python: pythonSnippet, TypeScript: typeScriptSnippet } as const;
type Language = keyof typeof SNIPPETS;

/** The code names this file until an image is chosen. */
const EXAMPLE_IMAGE = 'photo.jpg';
/** A comment, or a string. */
const COLORED = /(^(?:#|\/\/) .*|"(?:[^"\\\n]|\\.)*"|'[^']*')/m;

/** The next model's card starts with it. */
let lastLanguage: Language = 'curl';

export interface CodeCard {
  readonly element: HTMLElement;
  /** `source` is what the call's body was made from. */
  show(call: Call, source: Draft['body']): void;
}

export function codeCard(): CodeCard {
  const code = h('pre', { className: 'mono code', tabIndex: 0 });
  const note = h('div', 'file-note hint');
  const copy = h('button', { onclick: copyCode }, 'Copy');
  let language = lastLanguage;
  let shown: ShownCall | undefined;

  function show({ path, body, uploads }: Call, source: Draft['body']): void {
    shown = {
      baseUrl: BASE_URL,
      path,
      body:
        typeof source === 'string'
          ? { json: source }
          : { file: source?.name ?? EXAMPLE_IMAGE, contentType: body.type },
      uploads,
      withToken: hasToken(),
    };
    const file = fileOf(shown);
    const save = file && source && h('button', { onclick: () => download(file, body) }, 'Save the file');
    const where = ' from the folder where you run it.';
    fill(note, file && [h('span', '', 'This code reads ', h('code', '', file), where), save]);
    refresh();
  }

  function refresh(): void {
    const parts = shown ? SNIPPETS[language](shown).split(COLORED) : [];
    const colored = (part: string): HTMLElement => h('span', /^["']/.test(part) ? 'string' : 'comment', part);
    fill(
      code,
      parts.map((part, at) => (at % 2 === 1 ? colored(part) : part)),
    );
    copy.textContent = 'Copy';
  }

  async function copyCode(): Promise<void> {
    // A page that is not on HTTPS or localhost has no clipboard.
    if (navigator.clipboard === undefined) return getSelection()?.selectAllChildren(code);
    await navigator.clipboard.writeText(code.textContent);
    copy.textContent = 'Copied';
  }

  const choose = (name: Language): void => {
    language = lastLanguage = name;
    refresh();
  };
  const tools = h('div', 'tools', tabs(Object.keys(SNIPPETS) as Language[], choose, language), copy);
  return { element: card('Code', tools, note, code), show };
}
