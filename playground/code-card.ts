import type { OpenAiRoute } from '../contracts/http/openai.ts';
import { type SdkCall, sdkSnippets } from '../contracts/openapi/openai-snippets.ts';
import {
  curlSnippet,
  fileOf,
  pythonSnippet,
  type ShownCall,
  typeScriptSnippet,
} from '../contracts/openapi/snippets.ts';
import { BASE_URL, type Call, hasToken } from './api.ts';
import { card, download, fill, h, tabs } from './dom.ts';
import type { Draft } from './editor.ts';

const SNIPPETS = { curl: curlSnippet, Python: pythonSnippet, TypeScript: typeScriptSnippet } as const;
type Language = keyof typeof SNIPPETS;
const LANGUAGES = Object.keys(SNIPPETS) as Language[];

/** A comment, or a string. */
const COLORED = /(^(?:#|\/\/) .*|"(?:[^"\\\n]|\\.)*"|'[^']*')/m;

/** The next model's card starts with it. */
let lastLanguage: Language = 'curl';

export class CodeCard {
  private readonly code = h('pre', { className: 'mono code', tabIndex: 0 });
  private readonly note = h('div', 'file-note hint');
  private readonly copy = h('button', { onclick: () => this.copyCode() }, 'Copy');
  private language = lastLanguage;
  private snippetIn?: (language: Language) => string;
  private readonly tabs = tabs(LANGUAGES, (name) => this.choose(name), this.language);
  readonly element = card('Code', h('div', 'tools', this.tabs, this.copy), this.note, this.code);

  /** `source` is what the call's body was made from. */
  show({ path, body, uploads }: Call, source: Draft['body']): void {
    const example = body.type.startsWith('audio/') ? 'speech.wav' : 'photo.jpg';
    const sent =
      typeof source === 'string'
        ? { json: source }
        : { file: source?.name ?? example, contentType: body.type };
    const shown: ShownCall = { baseUrl: BASE_URL, path, body: sent, uploads, withToken: hasToken() };
    this.snippetIn = (language) => SNIPPETS[language](shown);
    const file = fileOf(shown);
    const save = file && source && h('button', { onclick: () => download(file, body) }, 'Save the file');
    const where = ' from the folder where you run it.';
    fill(this.note, file && [h('span', '', 'This code reads ', h('code', '', file), where), save]);
    this.refresh();
  }

  /** Shows a request to OpenAI's API, with OpenAI's own packages. */
  showSdkCall(route: OpenAiRoute, body: SdkCall['body']): void {
    const { curl, python, typeScript } = sdkSnippets({
      baseUrl: BASE_URL,
      route,
      body,
      withToken: hasToken(),
    });
    this.snippetIn = (language) => ({ curl, Python: python, TypeScript: typeScript })[language];
    this.refresh();
  }

  private choose(language: Language): void {
    this.language = lastLanguage = language;
    this.refresh();
  }

  private refresh(): void {
    const parts = this.snippetIn?.(this.language).split(COLORED) ?? [];
    const colored = (part: string): HTMLElement => h('span', /^["']/.test(part) ? 'string' : 'comment', part);
    fill(this.code, ...parts.map((part, at) => (at % 2 === 1 ? colored(part) : part)));
    this.copy.textContent = 'Copy';
  }

  private async copyCode(): Promise<void> {
    // A page that is not on HTTPS or localhost has no clipboard.
    if (navigator.clipboard === undefined) return getSelection()?.selectAllChildren(this.code);
    await navigator.clipboard.writeText(this.code.textContent);
    this.copy.textContent = 'Copied';
  }
}
