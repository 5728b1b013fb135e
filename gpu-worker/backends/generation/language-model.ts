/** What vLLM and `transformers serve` have in common: a Hugging Face repository, its Python, and the counting of a prompt. */
import type { ListedFile } from '../backend.ts';
import { listFiles } from '../model-files.ts';
import { readJson, readText } from '../python/hugging-face/repository.ts';
import { promptOf } from './completions.ts';
import { type Exchange, maxTokensAfter } from './engine-generator.ts';
import type { GenerationRequest } from './request.ts';

type JsonObject = Readonly<Record<string, unknown>>;

export interface LanguageModel {
  readonly directory: string;
  readonly files: readonly ListedFile[];
  readonly config: JsonObject;
  readonly generationConfig: JsonObject;
  readonly chatTemplate: string | undefined;
  /** Whether the tokenizer says how to find tool calls in an answer. */
  readonly describesToolCalls: boolean;
}

/** For an engine in Python. It never calls the Hub, and reports its use to nobody. */
export const ENGINE_ENVIRONMENT: NodeJS.ProcessEnv = {
  HF_HUB_OFFLINE: '1',
  HF_HUB_DISABLE_TELEMETRY: '1',
  HF_HUB_DISABLE_PROGRESS_BARS: '1',
  DO_NOT_TRACK: '1',
  // Python would import a repository's files from the working directory, though nobody asked for its code.
  PYTHONSAFEPATH: '1',
  PYTHONUTF8: '1',
  PYTHONUNBUFFERED: '1',
};

export async function readLanguageModel(directory: string): Promise<LanguageModel> {
  const readObject = async (name: string): Promise<JsonObject> => (await readJson(directory, name)) ?? {};
  const tokenizer = await readObject('tokenizer_config.json');
  const templates = [
    await readText(directory, 'chat_template.jinja'),
    await readText(directory, 'additional_chat_templates/tool_use.jinja'),
    // A tokenizer may have several templates, each with a name.
    ...[tokenizer.chat_template].flat().map((each) => (each as JsonObject | undefined)?.template ?? each),
  ].filter(Boolean);
  const { fields } = (tokenizer.response_template ?? {}) as { fields?: JsonObject };
  return {
    directory,
    files: await listFiles(directory, 0),
    config: await readObject('config.json'),
    generationConfig: await readObject('generation_config.json'),
    chatTemplate: templates.join('\n') || undefined,
    describesToolCalls: fields?.tool_calls !== undefined,
  };
}

/** The answer of vLLM's `/tokenize`, which our launcher of `transformers serve` gives too. */
export interface Tokenized {
  readonly count: number;
  readonly max_model_len: number;
}

export async function readContextTokens(json: Exchange['json']): Promise<number> {
  return (await json<Tokenized>('/tokenize', { prompt: 'Hello' })).max_model_len;
}

/** Refuses a prompt that is too long, and gives the most tokens that fit after it. vLLM would refuse to write more. */
export async function measurePrompt(
  request: GenerationRequest,
  { json, contextTokens }: Exchange,
): Promise<{ promptTokens: number; maxTokens: number }> {
  const { count } = await json<Tokenized>('/tokenize', promptOf(request));
  return { promptTokens: count, maxTokens: maxTokensAfter(count, request, contextTokens) };
}
