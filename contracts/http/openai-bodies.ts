/** The bodies of OpenAI's API, as far as this server takes and gives them. They keep OpenAI's spelling. */

type JsonObject = Readonly<Record<string, unknown>>;

export interface OpenAiModel {
  readonly id: string;
  readonly object: 'model';
  readonly created: number;
  readonly owned_by: string;
}

/** What a chat and a completion both take. */
export interface SamplingFields {
  readonly max_tokens?: number;
  readonly temperature?: number;
  readonly top_p?: number;
  readonly top_k?: number;
  readonly min_p?: number;
  readonly seed?: number;
  readonly stop?: string | readonly string[];
  readonly presence_penalty?: number;
  readonly frequency_penalty?: number;
  readonly repetition_penalty?: number;
  readonly logit_bias?: Readonly<Record<string, number>>;
  /** How many answers to write. @default 1 */
  readonly n?: number;
  /** With `include_usage`, a stream's last chunk has `usage` and no choices. */
  readonly stream_options?: { readonly include_usage?: boolean };
}

export interface ToolCall {
  readonly id: string;
  readonly type: 'function';
  /** `arguments` is JSON text. */
  readonly function: { readonly name: string; readonly arguments: string };
}

export interface ChatMessage {
  readonly role: 'system' | 'developer' | 'user' | 'assistant' | 'tool';
  readonly content?: string | null | readonly { readonly type: 'text'; readonly text: string }[];
  readonly name?: string;
  readonly tool_calls?: readonly ToolCall[];
  readonly tool_call_id?: string;
}

export interface ChatRequest extends SamplingFields {
  readonly messages: readonly ChatMessage[];
  readonly max_completion_tokens?: number;
  readonly tools?: readonly {
    readonly type: 'function';
    readonly function: {
      readonly name: string;
      readonly description?: string;
      readonly parameters?: JsonObject;
      readonly strict?: boolean;
    };
  }[];
  readonly tool_choice?:
    | 'auto'
    | 'none'
    | 'required'
    | { readonly type: 'function'; readonly function: { readonly name: string } };
  readonly parallel_tool_calls?: boolean;
  readonly response_format?:
    | { readonly type: 'text' | 'json_object' }
    | {
        readonly type: 'json_schema';
        readonly json_schema: { readonly name?: string; readonly schema: JsonObject };
      };
  readonly logprobs?: boolean;
  readonly top_logprobs?: number;
  /** Further variables for the model's chat template, such as `enable_thinking`. */
  readonly chat_template_kwargs?: JsonObject;
}

export interface CompletionRequest extends SamplingFields {
  readonly prompt: string | readonly string[];
  readonly echo?: boolean;
  readonly logprobs?: number;
}

export interface Usage {
  readonly prompt_tokens: number;
  readonly completion_tokens: number;
  readonly total_tokens: number;
}

export type FinishReason = 'stop' | 'length' | 'tool_calls';

/** A whole answer, or one chunk of a stream. */
export interface Generated<Choice> {
  readonly id: string;
  readonly object: string;
  /** Seconds since the epoch. */
  readonly created: number;
  readonly model: string;
  readonly choices: readonly Choice[];
  readonly usage?: Usage | null;
}

export interface TokenLogprob {
  readonly token: string;
  readonly logprob: number;
  readonly bytes: readonly number[] | null;
}

export interface ChatLogprobs {
  readonly content: readonly (TokenLogprob & { readonly top_logprobs: readonly TokenLogprob[] })[];
  readonly refusal: null;
}

export interface ChatChoice {
  readonly index: number;
  readonly message: {
    readonly role: 'assistant';
    readonly content: string | null;
    readonly refusal: null;
    /** What a reasoning model wrote before its answer. */
    readonly reasoning_content?: string;
    readonly tool_calls?: readonly ToolCall[];
  };
  readonly logprobs: ChatLogprobs | null;
  readonly finish_reason: FinishReason;
}

export interface ChatDelta {
  readonly role?: 'assistant';
  readonly content?: string;
  readonly reasoning_content?: string;
  /** Pieces of calls. A call's first piece has its `id` and its name. */
  readonly tool_calls?: readonly {
    readonly index: number;
    readonly id?: string;
    readonly type?: 'function';
    readonly function: { readonly name?: string; readonly arguments: string };
  }[];
}

export interface ChatChunkChoice {
  readonly index: number;
  readonly delta: ChatDelta;
  readonly logprobs: ChatLogprobs | null;
  readonly finish_reason: FinishReason | null;
}

export interface CompletionChoice {
  readonly index: number;
  readonly text: string;
  readonly logprobs: {
    readonly tokens: readonly string[];
    readonly token_logprobs: readonly number[];
    readonly top_logprobs: readonly Readonly<Record<string, number>>[];
    readonly text_offset: readonly number[];
  } | null;
  readonly finish_reason: FinishReason | null;
}

export type ChatCompletion = Generated<ChatChoice> & { readonly usage: Usage };
export type ChatChunk = Generated<ChatChunkChoice>;
export type Completion = Generated<CompletionChoice> & { readonly usage: Usage };
export type CompletionChunk = Generated<CompletionChoice>;

export interface Embeddings<Vector> {
  readonly object: 'list';
  readonly data: readonly {
    readonly object: 'embedding';
    readonly index: number;
    readonly embedding: Vector;
    /** Present if the text was longer than the model reads, and was cut. */
    readonly truncated?: true;
  }[];
  readonly model: string;
  readonly usage: Omit<Usage, 'completion_tokens'>;
}

export interface RankedDocument {
  /** Where it stood in the request. */
  readonly index: number;
  readonly relevance_score: number;
  readonly document?: { readonly text: string };
  /** Present if the query and the document together were longer than the model reads, and were cut. */
  readonly truncated?: true;
}

export interface Ranking {
  readonly model: string;
  /** Best first. */
  readonly results: readonly RankedDocument[];
  readonly usage: Pick<Usage, 'total_tokens'>;
}

/** Times are in seconds. Only the format `verbose_json` has more than `text`. */
export interface Transcription {
  readonly text: string;
  readonly language?: string;
  readonly duration?: number;
  readonly segments?: readonly {
    readonly id: number;
    readonly start: number;
    readonly end: number;
    readonly text: string;
  }[];
  readonly words?: readonly { readonly word: string; readonly start: number; readonly end: number }[];
}
