/** A conversation with a text generator, through OpenAI's API. A model with no chat template continues each prompt alone. */
import { readEvents } from '../client/events.ts';
import { messageOf } from '../contracts/errors.ts';
import { OPENAI_PATHS } from '../contracts/http/openai.ts';
import type { ChatChunk, ChatMessage, CompletionChunk } from '../contracts/http/openai-bodies.ts';
import type { ModelDocs } from '../contracts/openapi/model-docs.ts';
import type { SdkCall } from '../contracts/openapi/openai-snippets.ts';
import { post, SignInNeeded } from './api.ts';
import { CodeCard } from './code-card.ts';
import { blank, card, fill, h, notice } from './dom.ts';
import { progress, STARTING } from './progress.ts';
import { type CallView, type PageContext, type Target, waitFor } from './target.ts';

export type GeneratorRoute = 'chat' | 'completions';

const FIRST_PROMPTS: Readonly<Record<GeneratorRoute, string>> = {
  chat: 'Why is the sky blue?',
  completions: 'Once upon a time',
};
const DEFAULT_MAX_TOKENS = 512;
/** A reader who has scrolled further up than this is left there. */
const FOLLOW_PIXELS = 60;

export function chatView(model: ModelDocs, route: GeneratorRoute, context: PageContext): CallView {
  const chats = route === 'chat';
  const code = new CodeCard();
  let target: Target = { version: model.version, pinned: false };
  let history: ChatMessage[] = [];
  let running: AbortController | undefined;

  const empty = chats
    ? blank('chat', 'No messages yet', 'Enter sends a message, and Shift+Enter starts a new line.')
    : blank('chat', 'No text yet', 'This model has no chat template, so it continues what you write.');
  const log = h('div', { className: 'conversation', role: 'log', tabIndex: 0 }, empty);
  const prompt = h('textarea', { ariaLabel: 'Message', rows: 2, dir: 'auto', value: FIRST_PROMPTS[route] });
  prompt.placeholder = chats ? 'Write a message' : 'Write the start of a text';
  const system = h('input', { placeholder: "the model's own" });
  const temperature = h('input', { type: 'number', min: '0', max: '2', step: 'any', placeholder: 'default' });
  const maxTokens = h('input', {
    type: 'number',
    min: '1',
    value: String(DEFAULT_MAX_TOKENS),
    placeholder: 'default',
  });
  const button = h('button', 'primary', 'Send');
  const settings = h(
    'div',
    'settings',
    chats && h('label', 'field wide', h('span', 'hint', 'System prompt'), system),
    h('label', 'field', h('span', 'hint', 'Temperature'), temperature),
    h('label', 'field', h('span', 'hint', 'Max tokens'), maxTokens),
  );
  const form = h(
    'form',
    { className: 'composer', oninput: changed },
    h('div', 'line', prompt, button),
    settings,
  );

  function bodyOf(turns: readonly ChatMessage[]): SdkCall['body'] {
    const instructions = system.value.trim() === '' ? [] : [{ role: 'system', content: system.value }];
    const numberIn = ({ value }: HTMLInputElement): number | undefined =>
      value === '' ? undefined : Number(value);
    return {
      model: target.pinned ? `${model.name}@${target.version}` : model.name,
      ...(chats ? { messages: [...instructions, ...turns] } : { prompt: turns.at(-1)?.content }),
      temperature: numberIn(temperature),
      max_tokens: numberIn(maxTokens),
      stream: true,
    };
  }

  function changed(): void {
    const isEmpty = prompt.value.trim() === '';
    button.textContent = running ? 'Stop' : 'Send';
    button.disabled = isEmpty && running === undefined;
    // A setting that is half typed must not stand in the way of Stop.
    form.noValidate = running !== undefined;
    // With nothing typed, the code shows the last request.
    const asked = history.at(-1)?.role === 'assistant' ? history.slice(0, -1) : history;
    const next: ChatMessage = { role: 'user', content: isEmpty ? FIRST_PROMPTS[route] : prompt.value };
    code.showSdkCall(route, bodyOf(isEmpty && asked.length > 0 ? asked : [...history, next]));
  }

  async function send(): Promise<void> {
    const content = prompt.value;
    if (running !== undefined || content.trim() === '') return;
    const stopper = new AbortController();
    const { signal } = stopper;
    const turns = history;
    const question = h('p', { className: 'message user', dir: 'auto' }, content);
    const reply = new Reply();
    turns.push({ role: 'user', content });
    const body = { ...bodyOf(turns), stream_options: { include_usage: true } };
    running = stopper;
    prompt.value = '';
    empty.remove();
    log.append(question, reply.element);
    log.scrollTop = log.scrollHeight;
    changed();

    try {
      const blob = new Blob([JSON.stringify(body)], { type: 'application/json' });
      if (!context.status().awake) reply.waiting.say(STARTING);
      const onWait = waitFor(model.name, target, { context, signal, say: reply.waiting.say });
      const answer = await post({ path: OPENAI_PATHS[route], body: blob, uploads: false }, signal, onWait);
      if (answer.stream === undefined) throw new Error('The server did not stream its answer.');
      reply.begin(answer.milliseconds, answer.version);
      for await (const chunk of readEvents<ChatChunk | CompletionChunk>(answer.stream, signal)) {
        follow(() => reply.add(chunk));
      }
      follow(() => reply.end());
    } catch (error) {
      follow(() => reply.end(signal.aborted ? { stopped: true } : { problem: messageOf(error) }));
      if (error instanceof SignInNeeded) context.fail(error);
    }
    if (reply.text !== '') turns.push({ role: 'assistant', content: reply.text });
    else {
      // Chat templates want the roles to alternate, so a message with no answer goes back to its box.
      turns.pop();
      question.classList.add('unanswered');
      if (turns === history) prompt.value ||= content;
    }
    running = undefined;
    changed();
  }

  function follow(change: () => void): void {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_PIXELS;
    change();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  function clear(): void {
    running?.abort();
    history = [];
    fill(log, empty);
    changed();
    prompt.focus();
  }

  form.onsubmit = (event): void => {
    event.preventDefault();
    if (running) running.abort();
    else send();
    prompt.focus();
  };
  prompt.onkeydown = (event): void => {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (running === undefined) form.requestSubmit();
  };
  const restart = h('button', { type: 'button', onclick: clear }, chats ? 'New chat' : 'Clear');
  const element = card(chats ? 'Chat' : 'Completion', restart, log, form);
  element.onkeydown = ({ key }): void => {
    if (key === 'Escape') running?.abort();
  };
  changed();
  return {
    elements: [element, code.element],
    aimAt(now: Target): void {
      if (now.version === target.version && now.pinned === target.pinned) return;
      target = now;
      changed();
    },
  };
}

/** One answer, as it arrives. It is shown as plain text, since a model may write any markup. */
class Reply {
  readonly waiting = progress();
  // A screen reader would otherwise read out every token.
  readonly element = h('div', { className: 'message assistant', ariaBusy: 'true' }, this.waiting.element);
  text = '';
  private readonly written = h('p', { dir: 'auto' });
  private readonly thought = h('p', { dir: 'auto' });
  private readonly reasoning = h(
    'details',
    { hidden: true, open: true },
    h('summary', '', 'Reasoning'),
    this.thought,
  );
  private start?: { readonly at: number; readonly waitedMs: number; readonly version: string | null };
  private tokens?: number;
  private wasCut = false;

  /** A server sends its headers with the first token. */
  begin(waitedMs: number, version: string | null): void {
    this.start = { at: performance.now(), waitedMs, version };
    this.waiting.stop();
    fill(this.element, this.reasoning, this.written);
  }

  add({ choices: [choice], usage }: ChatChunk | CompletionChunk): void {
    this.tokens = usage?.completion_tokens ?? this.tokens;
    if (choice === undefined) return;
    const { content = '', reasoning_content: thought } =
      'delta' in choice ? choice.delta : { content: choice.text };
    this.wasCut ||= choice.finish_reason === 'length';
    this.text += content;
    if (content) this.written.append(content);
    if (thought) this.thought.append(thought);
    if (thought) this.reasoning.hidden = false;
  }

  end({ stopped, problem }: { readonly stopped?: boolean; readonly problem?: string } = {}): void {
    this.waiting.stop();
    this.waiting.element.remove();
    this.element.ariaBusy = 'false';
    const { start, tokens = 0 } = this;
    const seconds = start ? (performance.now() - start.at) / 1000 : 0;
    const facts = [
      stopped && 'Stopped',
      this.wasCut && 'Cut off at the limit of tokens',
      tokens > 0 && `${tokens} ${tokens === 1 ? 'token' : 'tokens'}`,
      tokens > 1 && seconds > 0 && `${((tokens - 1) / seconds).toFixed(1)} a second`,
      start && `first token in ${start.waitedMs.toFixed(0)} ms`,
      start?.version && `version ${start.version}`,
    ];
    if (problem !== undefined) this.element.append(notice(problem));
    this.element.append(h('footer', 'hint', facts.filter(Boolean).join(' · ')));
  }
}
