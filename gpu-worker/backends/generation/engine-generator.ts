/** The one adapter between the worker and an engine. It checks a request, gives it a slot, and keeps the engine running. */
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { invalid, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { LoadOptions, TextGenerator } from '../backend.ts';
import { type Body, EngineError, readEvents, readJson } from './completions.ts';
import { type EngineCommand, EngineEnded, EngineProcess } from './engine-process.ts';
import type { CachePlan } from './fit.ts';
import { type GenerationEvent, GenerationRefusal, type GenerationRequest, joinEvents } from './request.ts';
import { type Rank, type Slot, Slots } from './slots.ts';

/** A GPU reads any prompt in seconds. A CPU may take minutes, and gets the limit of any other run. */
const GPU_HANG_SECONDS = 120;
/** An engine that ends within a minute of its start waits longer each time before the next. */
const STABLE_MS = 60_000;
const RESTART_WAITS_MS = [0, 1000, 5000, 30_000];
/** How often a job's sequence is begun again after the engine ended under it. */
const BACKGROUND_RETRIES = 2;

/** How CUDA and vLLM say that the GPU has too little room. */
const OUT_OF_MEMORY =
  /out of memory|No available memory|larger than the available KV cache|Cannot auto-fit|Free memory on device/i;

/** What an engine is given to answer one request. */
export interface Exchange {
  readonly contextTokens: number;
  json<T>(path: string, body?: Body): Promise<T>;
  /** Sends the body to the route for the request, which is chat's or completions'. */
  stream(body: Body): AsyncGenerator<GenerationEvent>;
}

export interface TemplateFacts {
  readonly chats: boolean;
  readonly hasTools: boolean;
}

/** What a model's chat template can take. One that the owner names in `engineArgs` is trusted with everything. */
export function templateFactsOf(
  template: string | undefined,
  engineArgs: readonly string[] = [],
): TemplateFacts {
  const isReplaced = engineArgs.some((arg) => /^--chat-template(-file)?(=|$)/.test(arg));
  return {
    chats: isReplaced || template !== undefined,
    hasTools: isReplaced || /\btools\b/.test(template ?? ''),
  };
}

/** How one engine differs from the others, as set up for one model. */
export interface Engine {
  readonly name: string;
  readonly format: string;
  readonly plan: CachePlan;
  readonly template: TemplateFacts;
  readonly ignored?: readonly string[];

  command(socket: string): EngineCommand;
  /** Asks the running engine how long a sequence may be. */
  readContextTokens(json: Exchange['json']): Promise<number>;
  /** Throws a `GenerationRefusal` for whatever the engine would ignore. */
  check(request: GenerationRequest): void;
  write(request: GenerationRequest, exchange: Exchange): AsyncIterable<GenerationEvent>;
  /** Lets go of the engine's programs, once its last process has ended. */
  release(): void;
}

export function cannotHonor(param: string, why: string): GenerationRefusal {
  return new GenerationRefusal('unsupported_parameter', param, `${param} cannot be honored: ${why}`);
}

export function promptTooLong(
  request: GenerationRequest,
  tokens: number,
  contextTokens: number,
): GenerationRefusal {
  return new GenerationRefusal(
    'context_length_exceeded',
    request.messages ? 'messages' : 'prompt',
    `This model's maximum context length is ${contextTokens} tokens, and the prompt has ${tokens}, which leaves no room ` +
      'for an answer. Shorten it, or raise generation.context_tokens in model.yaml if the model was trained for more.',
  );
}

/** The most tokens that the answer to a prompt of so many may have. It refuses a prompt that leaves no room. */
export function maxTokensAfter(
  promptTokens: number,
  request: GenerationRequest,
  contextTokens: number,
): number {
  if (promptTokens >= contextTokens) throw promptTooLong(request, promptTokens, contextTokens);
  return Math.min(request.maxTokens ?? Infinity, contextTokens - promptTokens);
}

/** Starts the engine, and has it write one token, so that a model that cannot run does not load. */
export async function startGenerator(engine: Engine, options: LoadOptions): Promise<TextGenerator> {
  const generator = new EngineGenerator(engine, options);
  try {
    await generator.running();
    await joinEvents(generator.generate({ prompt: 'Hello', maxTokens: 1 }, new AbortController().signal));
    return generator;
  } catch (error) {
    await generator.close();
    throw error;
  }
}

class EngineGenerator implements TextGenerator {
  readonly kind = 'generator';
  readonly task = 'text-generation';
  readonly format: string;
  readonly device: string;
  readonly maxSequences: number;
  readonly chats: boolean;
  readonly ignored: readonly string[] | undefined;
  contextTokens = 0;

  private readonly title: string;
  private readonly slots: Slots;
  private readonly closed = new AbortController();
  /** The latest process, which may be starting, or have ended. */
  private process: EngineProcess | undefined;
  private starting: Promise<EngineProcess> | undefined;
  private startedAt = 0;
  private earlyEnds = 0;

  constructor(
    private readonly engine: Engine,
    private readonly options: LoadOptions,
  ) {
    const { gpu, version } = options;
    this.format = engine.format;
    this.device = gpu ? 'GPU' : 'CPU';
    this.maxSequences = engine.plan.maxSequences;
    this.chats = engine.template.chats;
    this.ignored = engine.ignored;
    this.title = version ? `${version.name} version ${version.number}` : engine.format;
    this.slots = new Slots(this.maxSequences);
  }

  async *generate(given: GenerationRequest, shared: AbortSignal): AsyncGenerator<GenerationEvent> {
    // A request's sequences may share a signal, and Node warns of one that has over ten listeners.
    const signal = AbortSignal.any([shared]);
    const request = this.checked(given);
    if (request.priority === 'background') return yield* await this.writeBehind(request, signal);
    const slot = await this.takeLiveSlot(request, signal);
    try {
      request.onStart?.();
      yield* this.write(request, signal);
    } finally {
      slot.release();
    }
  }

  checkWait(maxWaitMs: number): void {
    const { expectedWaitMs } = this.slots;
    if (expectedWaitMs <= maxWaitMs) return;
    const wait = `about ${Math.round(expectedWaitMs)} ms of answers waiting, and a request may wait ${maxWaitMs}`;
    throw new TensorlaneError('busy', `The model has ${wait}. Try again shortly.`);
  }

  async close(): Promise<void> {
    this.closed.abort();
    await this.process?.stop();
    await this.starting?.catch(() => {});
    this.engine.release();
  }

  /** The engine's process, once it is ready. If the last one has ended, another is started. */
  running(): Promise<EngineProcess> {
    if (this.starting === undefined && this.process?.hasEnded === false) return Promise.resolve(this.process);
    this.starting ??= this.start().finally(() => {
      this.starting = undefined;
    });
    return this.starting;
  }

  /** Refuses what this model cannot honor, and takes out what would change nothing. */
  private checked(given: GenerationRequest): GenerationRequest {
    const { chats, hasTools } = this.engine.template;
    const { prompt, messages, tools, toolChoice, maxTokens = this.options.generation?.maxTokens } = given;
    if (!(messages ?? prompt)?.length)
      throw invalid('The prompt is empty. Give the model some text to go on from.');
    if (messages !== undefined && !chats) {
      throw new GenerationRefusal(
        'no_chat_template',
        'messages',
        `${this.title} has no chat template, as is usual for a base model, so it takes no messages. Send a prompt to ` +
          '/v1/completions, or serve the instruction-tuned model.',
      );
    }
    const usesTools = Boolean(tools?.length) && toolChoice !== 'none';
    if (usesTools && !hasTools)
      throw cannotHonor(
        'tools',
        "this model's chat template has no place for them. Serve a model that was trained to call tools.",
      );
    if (typeof toolChoice === 'object' && !tools?.some(({ name }) => name === toolChoice.name))
      throw cannotHonor('tool_choice', 'it names a function that is not among the tools.');
    if (toolChoice === 'required' && !usesTools)
      throw cannotHonor('tool_choice', 'there are no tools to call.');

    const noTools = { tools: undefined, toolChoice: undefined, parallelToolCalls: undefined };
    const stop = given.stop?.filter(Boolean);
    const request = { ...given, ...(!usesTools && noTools), maxTokens, stop };
    this.engine.check(request);
    return request;
  }

  private async takeLiveSlot({ maxWaitMs }: GenerationRequest, signal: AbortSignal): Promise<Slot> {
    if (maxWaitMs === undefined) return this.slots.take('live', signal);
    this.checkWait(maxWaitMs);
    const overdue = new AbortController();
    const timer = setTimeout(() => {
      const message = `The model was writing ${this.maxSequences} other answer(s) for all of ${maxWaitMs} ms. Try again shortly.`;
      overdue.abort(new TensorlaneError('busy', message));
    }, maxWaitMs);
    return this.slots
      .take('live', AbortSignal.any([signal, overdue.signal]))
      .finally(() => clearTimeout(timer));
  }

  /** Nobody reads a job's answer as it is made, so it can be begun again: for a live request, or after a crash. */
  private async writeBehind(request: GenerationRequest, signal: AbortSignal): Promise<GenerationEvent[]> {
    let crashes = 0;
    for (let rank: Rank = 'background'; ; rank = 'resumed') {
      const slot = await this.slots.take(rank, signal);
      try {
        const events: GenerationEvent[] = [];
        for await (const event of this.write(request, AbortSignal.any([signal, slot.preempted])))
          events.push(event);
        return events;
      } catch (error) {
        const mayRetry = error instanceof EngineEnded && crashes++ < BACKGROUND_RETRIES;
        if (!mayRetry && !slot.preempted.aborted) throw error;
      } finally {
        slot.release();
      }
    }
  }

  private async *write(request: GenerationRequest, signal: AbortSignal): AsyncGenerator<GenerationEvent> {
    const process = await untilAborted(this.running(), signal);
    const path = request.messages ? '/v1/chat/completions' : '/v1/completions';
    try {
      yield* this.engine.write(request, {
        contextTokens: this.contextTokens,
        json: jsonFrom(process, signal),
        async *stream(body) {
          for await (const event of readEvents(await process.send(path, body, signal), request.logprobs)) {
            process.hangWatch.noteProgress();
            yield event;
          }
        },
      });
    } catch (error) {
      signal.throwIfAborted();
      // vLLM and transformers compute in a second process, and go on answering with errors once that has gone.
      const isAnswer = error instanceof EngineError && error.kind === 'internal';
      if (!isAnswer || (await process.isHealthy())) throw error;
      await process.stop(`failed (${messageOf(error)})`);
      throw new EngineEnded(this.engine.name, await process.ended);
    }
  }

  private async start(): Promise<EngineProcess> {
    const { engine, title, closed } = this;
    const { log, gpu, maxRunSeconds } = this.options;
    const isRestart = this.process !== undefined;
    if (this.process !== undefined) {
      await this.process.ended;
      if (performance.now() - this.startedAt > STABLE_MS) this.earlyEnds = 0;
      const waitMs = RESTART_WAITS_MS[this.earlyEnds++] ?? RESTART_WAITS_MS.at(-1);
      await sleep(waitMs, undefined, { signal: closed.signal });
    }
    this.startedAt = performance.now();
    const process = await EngineProcess.spawn({
      name: engine.name,
      commandFor: (socket) => engine.command(socket),
      onOutput: (line) => log.debug(`${title}: ${line}`),
      hangSeconds: maxRunSeconds ?? (gpu ? GPU_HANG_SECONDS : MODEL_LIMITS.hostedRunSeconds),
    });
    this.process = process;
    if (closed.signal.aborted) await process.stop();
    if (!(await process.becomesReady())) {
      const ending = await process.ended;
      const isFull = gpu !== undefined && process.hasPrinted(OUT_OF_MEMORY);
      const kind = isRestart ? 'unavailable' : isFull ? 'busy' : 'precondition';
      throw new TensorlaneError(kind, `${engine.name} ${ending} as it started: ${process.lastOutput}`);
    }
    void process.ended.then((ending) => this.restart(ending, process.lastOutput));
    this.contextTokens = await engine.readContextTokens(jsonFrom(process));
    log.info(
      `${title}: ${engine.name} (process ${process.pid}) writes ${this.maxSequences} sequence(s) at once, of up to ${this.contextTokens} tokens`,
    );
    return process;
  }

  /** Does not wait for a request, since a start takes long. If this one fails, the next request tries again. */
  private restart(ending: string, output: string): void {
    if (this.closed.signal.aborted) return;
    const { log } = this.options;
    log.error(
      `${this.title}: ${this.engine.name} ${ending}, and is started again. It last printed: ${output}`,
    );
    this.running().catch(
      (error) => this.closed.signal.aborted || log.error(`${this.title}: ${messageOf(error)}`),
    );
  }
}

function jsonFrom(process: EngineProcess, signal?: AbortSignal): Exchange['json'] {
  return async (path, body) => readJson(await process.send(path, body, signal));
}

async function untilAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  const settled = new AbortController();
  const aborted = signal.aborted ? Promise.resolve() : once(signal, 'abort', { signal: settled.signal });
  try {
    return await Promise.race([promise, aborted.then(() => Promise.reject(signal.reason))]);
  } finally {
    settled.abort();
  }
}
