/** Checks the fields of a request. Each is honored or refused, so one that a schema does not name is an error. */
import * as z from 'zod';
// As `z.core.toDotPath` it would keep all of `z.core` in the bundle, with the messages of 60 languages.
import { toDotPath } from 'zod/v4/core';
import { quote, quoteAll, withFullStop } from '../../../contracts/errors.ts';
import { OpenAiRefusal } from '../../../contracts/http/openai.ts';

export type Fields = Readonly<Record<string, unknown>>;

/** The router has read `model`. */
export const MODEL_FIELD = { model: z.unknown().optional() };

/** One of OpenAI's fields that this server cannot follow, unless it has a value that asks for nothing. */
export function unsupported(
  remedy: string,
  isHarmless: (value: unknown) => boolean = () => false,
): z.ZodType {
  return z.custom(isHarmless, { error: remedy, params: { unsupported: true } }).optional();
}

/** A list whose length is checked first, so that a huge one is refused before each item is. */
export function listOf<Item>(item: z.ZodType<Item>, min: number, max: number): z.ZodType<Item[]> {
  return z.array(z.unknown()).min(min).max(max).pipe(z.array(item));
}

/** One text, or a list of them. A caller who sends token ids is told `insteadOfTokens`. */
export function textsOf(max: number, insteadOfTokens: string): z.ZodType<string[]> {
  const isToken = (item: unknown): boolean => typeof (Array.isArray(item) ? item[0] : item) === 'number';
  const isText = (value: unknown): boolean => !(Array.isArray(value) && isToken(value[0]));
  return z
    .custom(isText, { error: insteadOfTokens, params: { unsupported: true } })
    .transform((value) => (typeof value === 'string' ? [value] : value))
    .pipe(listOf(z.string(), 1, max));
}

/** SDKs write a field that is not set as `null`. */
export function withoutNulls(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).filter(([, field]) => field !== null));
}

/** Throws an `OpenAiRefusal` that names the first field which does not fit. */
export function readFields<Schema extends z.ZodObject>(schema: Schema, fields: Fields): z.infer<Schema> {
  const given = withoutNulls(fields);
  const { data, error } = schema.safeParse(given, { reportInput: true });
  if (error === undefined) return data;
  const issue = error.issues[0] as z.core.$ZodIssue;
  const { path, input, message } = issue;
  const param = toDotPath(path);

  if (issue.code === 'unrecognized_keys') {
    const name = toDotPath([...path, issue.keys[0] ?? '']);
    const known = path.length === 0 ? ` This route knows ${quoteAll(Object.keys(schema.shape))}.` : '';
    throw new OpenAiRefusal('unknown_parameter', name, `There is no parameter ${quote(name)}.${known}`);
  }
  if (input === undefined)
    throw new OpenAiRefusal('missing_required_parameter', param, `${quote(param)} is missing.`);
  if (issue.code === 'custom' && issue.params?.unsupported)
    throw new OpenAiRefusal('unsupported_parameter', param, `${quote(param)} cannot be used. ${message}`);
  const remedy = withFullStop(message);
  throw new OpenAiRefusal('invalid_value', param, `${quote(param)} is ${describeValue(input)}. ${remedy}`);
}

function describeValue(value: unknown): string {
  if (Array.isArray(value)) return `a list of ${value.length}`;
  if (typeof value === 'string') return quote(value);
  return typeof value === 'object' && value !== null ? 'an object' : String(value);
}
