import { jsonTokens } from '../contracts/openapi/snippets.ts';

/** Longer text is shown as it came. */
const MAX_FORMATTED_CHARACTERS = 20_000;

/** Gives each key of an object a line, and keeps lists of values on one. No value is respelled. */
export function formatJson(json: string): string {
  if (json.length > MAX_FORMATTED_CHARACTERS) return json;
  const tokens = jsonTokens(json);
  const broken: boolean[] = [];
  const line = (): string => `\n${'  '.repeat(broken.filter(Boolean).length)}`;
  const pieces = tokens.map((token, at) => {
    if (token === '{' || token === '[') {
      broken.push(token === '{' ? tokens[at + 1] !== '}' : tokens[at + 1] === '{');
      return broken.at(-1) ? token + line() : token;
    }
    if (token === '}' || token === ']') return broken.pop() ? line() + token : token;
    if (token === ',') return broken.at(-1) ? token + line() : ', ';
    return token === ':' ? ': ' : token;
  });
  return pieces.join('');
}

/** Reads an answer, in which NaN and the infinities may stand bare. */
export function parseAnswer(json: string): unknown {
  return JSON.parse(
    json.replace(/"(?:[^"\\]|\\.)*"|NaN|-?Infinity/g, (token) => (token[0] === '"' ? token : 'null')),
  );
}

/** The members of a JSON object as text: strings unquoted, null as nothing, and other values as they are written. */
export function membersOf(json: string): Map<string, string> {
  const members = new Map<string, string>();
  let tokens: string[] = [];
  let depth = 0;
  for (const token of [...jsonTokens(json).slice(1, -1), ',']) {
    if (token === '{' || token === '[') depth++;
    if (token === '}' || token === ']') depth--;
    if (token !== ',' || depth > 0) {
      tokens.push(token);
      continue;
    }
    const [key, , ...rest] = tokens;
    const value = rest.join('').replace(/^null$/, '');
    if (key !== undefined) members.set(JSON.parse(key), value.startsWith('"') ? JSON.parse(value) : value);
    tokens = [];
  }
  return members;
}
