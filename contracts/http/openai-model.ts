/** The `model` of an OpenAI request: how it is read from a body, and which model and version it means. */
import { invalid, messageOf, quote, quoteAll, TensorlaneError } from '../errors.ts';
import type { ModelHealth } from '../fleet/model-descriptions.ts';
import { OPENAI_LIMITS } from '../limits.ts';
import { inflate, isForm, parseForm } from './bodies.ts';
import { OpenAiRefusal } from './openai.ts';
import type { OpenAiModel } from './openai-bodies.ts';

/** The fields of a JSON body. */
export function parseJsonBody(body: Uint8Array): Record<string, unknown> {
  if (body.length > OPENAI_LIMITS.jsonBytes) throw bodyTooLarge();
  let fields: unknown;
  try {
    fields = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(body));
  } catch (error) {
    throw new OpenAiRefusal('invalid_json', null, `The body is not JSON in UTF-8: ${messageOf(error)}.`);
  }
  return fieldsOf(fields);
}

export function fieldsOf(body: unknown): Record<string, unknown> {
  if (typeof body === 'object' && body !== null && !Array.isArray(body))
    return body as Record<string, unknown>;
  throw new OpenAiRefusal('invalid_json', null, 'The body must be a JSON object.');
}

/** All that a hop before the worker reads of a body. */
export interface BodySummary {
  readonly model: string;
  /** Whether the answer is asked for as it is made. */
  readonly streams: boolean;
}

/** Reads JSON or a form, compressed or not. It needs nothing of Node's, since the client calls it too. */
export async function summarizeBody(sent: Uint8Array, headers: Headers): Promise<BodySummary> {
  const body = await decompress(sent, headers.get('content-encoding')?.toLowerCase() ?? '');
  const type = headers.get('content-type') ?? '';
  const fields = isForm(type) ? Object.fromEntries(await parseForm(body, type)) : parseJsonBody(body);
  return { model: modelField(fields), streams: fields.stream === true };
}

export function modelField({ model }: { readonly model?: unknown }): string {
  if (typeof model === 'string' && model !== '') return model;
  const code = model === undefined ? 'missing_required_parameter' : 'invalid_value';
  throw new OpenAiRefusal(code, 'model', '"model" must be the name of a model. GET /v1/models lists them.');
}

async function decompress(body: Uint8Array, encoding: string): Promise<Uint8Array> {
  // Some clients name their character set here.
  if (/^(identity|utf-?8|)$/.test(encoding)) return body;
  if (encoding !== 'gzip' && encoding !== 'deflate')
    throw invalid(`Content-Encoding is ${quote(encoding)}. On this route, use gzip or deflate.`);
  const pieces = await inflate(body, encoding, OPENAI_LIMITS.jsonBytes).catch(() => {
    throw invalid(`Content-Encoding is ${encoding}, but the body is not.`);
  });
  if (pieces === undefined) throw bodyTooLarge();
  return new Uint8Array(await new Blob(pieces).arrayBuffer());
}

function bodyTooLarge(): TensorlaneError {
  const limit = `${OPENAI_LIMITS.jsonBytes / 2 ** 20} MiB`;
  return new TensorlaneError('too-large', `The body is over ${limit}. Send less text in each request.`);
}

/** A model, with the version or the label that a request asks for. */
export interface ModelChoice {
  readonly name: string;
  readonly version?: number;
  readonly label?: string;
}

/** Reads `NAME`, `NAME@VERSION` or `NAME@LABEL`. A model's own name may hold an `@` too. */
export function parseModelField(model: string, isName: (text: string) => boolean): ModelChoice {
  const [, name, choice = ''] = /^(.+)@([^@]+)$/s.exec(model) ?? [];
  if (name === undefined || isName(model)) return { name: model };
  return /^\d+$/.test(choice) ? { name, version: Number(choice) } : { name, label: choice };
}

/** No model's own name holds a slash, so one that does is `ORG/NAME`, a repository on the Hub. */
export function namesRepository(name: string): boolean {
  return name.includes('/');
}

/** Whether a model's `source` is `hf://ORG/NAME`, at any commit. The Hub ignores case. */
export function cameFrom(source: string, repository: string): boolean {
  return /^hf:\/\/([^@:]+)/i.exec(source)?.[1]?.toLowerCase() === repository.toLowerCase();
}

type ModelOrigin = Pick<ModelHealth, 'name' | 'source'>;

/** The model that was pushed from this repository, or else the model NAME if it does not say where it came from. */
export function findByRepository(repository: string, models: readonly ModelOrigin[]): string {
  const usualName = repository.slice(repository.indexOf('/') + 1);
  const namesake = models.find(({ name }) => name === usualName);
  const pushed = models.filter(({ source }) => source !== undefined && cameFrom(source, repository));
  const [first = namesake?.source === undefined ? namesake : undefined, second] = pushed;
  if (first === undefined) {
    throw unknownModel(
      repository,
      models.map(({ name }) => name),
    );
  }
  if (second === undefined) return first.name;
  if (pushed.some((model) => model === namesake)) return usualName;
  const names = quoteAll(pushed.map(({ name }) => name));
  const message = `${quote(repository)} could be any of the models ${names}. Give the name of one.`;
  throw new OpenAiRefusal('invalid_value', 'model', message);
}

export function unknownModel(name: string, known: Iterable<string>): TensorlaneError {
  const message = `There is no model ${quote(name)}. Known models: ${quoteAll(known)}.`;
  return new TensorlaneError('not-found', message);
}

/** The repository keeps no dates, and `created` may not be left out. */
export function modelObject(id: string): OpenAiModel {
  return { id, object: 'model', created: 0, owned_by: 'tensorlane' };
}

export function modelList(names: readonly string[]): { object: 'list'; data: OpenAiModel[] } {
  return { object: 'list', data: names.map(modelObject) };
}

/** The answer to `GET /v1/models/MODEL`. Throws if the model has no such version or label. */
export function describeChoice({ name, version, label }: ModelChoice, health?: ModelHealth): OpenAiModel {
  const choice = version ?? label;
  if (choice === undefined) return modelObject(name);
  const { versions = [], labels = {} } = health ?? {};
  const served = versions.filter(({ state }) => state !== 'unloaded').map((each) => each.version);
  const ids = [...served, ...Object.keys(labels)].map((each) => `${name}@${each}`);
  if (ids.includes(`${name}@${choice}`)) return modelObject(`${name}@${choice}`);
  throw unknownModel(`${name}@${choice}`, [name, ...ids]);
}
